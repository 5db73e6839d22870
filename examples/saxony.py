"""EM against NUTS on the boys in 6,115 Saxon families of twelve children. Writes saxony.png."""

from pathlib import Path

import numpy as np
from matplotlib import pyplot

import jaxem

table = np.genfromtxt(Path(__file__).parent / "data" / "saxony.csv", delimiter=",", names=True)
data = jaxem.Data({"boys": table["boys"]}, trials=12, sample_weight=table["count"])

result = jaxem.fit(jaxem.Mixture(jaxem.Binomial(), k=2), data)
check = jaxem.cross_check(result, data)
print(result, check, sep="\n\n")

figure, (fit_ax, posterior_ax) = pyplot.subplots(1, 2, figsize=(10, 3.4), layout="constrained")
jaxem.plot.fit(result, data, ax=fit_ax).set(title="Two kinds of family", xlabel="boys of 12", ylabel="families")
jaxem.plot.posterior(check, "probs", ax=posterior_ax).set(xlabel="probability of a boy")
figure.savefig("saxony.png", dpi=100)
print("\nWrote saxony.png")
