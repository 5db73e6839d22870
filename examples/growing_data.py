"""EM against NUTS as the data grow from 5 to 5,000 rows. Writes growing_data.png.

With few rows the posterior is wide and skewed, and the standard error of the maximum understates the uncertainty.
"""

import numpy as np
from matplotlib import pyplot

import jaxem

TRUE_PROBS = [0.35, 0.65]
ROW_COUNTS = [5, 15, 50, 500, 5000]

rng = np.random.default_rng(4)
heads = rng.binomial(10, rng.choice(TRUE_PROBS, ROW_COUNTS[-1]))
model = jaxem.Mixture(jaxem.Binomial(), k=2)

figure, ax = pyplot.subplots(figsize=(7, 4), layout="constrained")
print(" rows  verdict       coin     EM  std error  posterior mean  posterior sd")
for row_count in ROW_COUNTS:
    data = jaxem.Data(heads[:row_count], trials=10)
    result = jaxem.fit(model, data)
    errors = result.standard_errors(data)["probs"]
    check = jaxem.cross_check(result, data)
    for coin, estimate in enumerate(result.params["probs"]):
        draws = check.samples["probs"][..., coin]
        print(
            f"{row_count:5}  {check.verdict:12}  {coin:4}  {estimate:.3f}  {errors[coin]:9.3f}  "
            f"{draws.mean():14.3f}  {draws.std():12.3f}"
        )
        x = row_count * (0.9, 1.1)[coin]
        color = jaxem.plot.color(coin)
        is_first = row_count == ROW_COUNTS[0] and coin == 0
        bounds = np.quantile(draws, [0.025, 0.975])
        ax.plot([x, x], bounds, color=color, linewidth=8, alpha=0.3, label="NUTS, 95%" if is_first else None)
        ax.errorbar(x, estimate, 1.96 * errors[coin], fmt="o", color=color, label="EM, 95%" if is_first else None)
ax.hlines(TRUE_PROBS, 4, 6000, colors="0.5", linestyles=":", label="true value")
ax.set(xscale="log", xlabel="rows", ylabel="probability of heads")
ax.legend(frameon=False)
figure.savefig("growing_data.png", dpi=100)
