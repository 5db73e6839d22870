"""EM iterations on the two-coin problem: five sets of ten tosses, each from one of two coins, which is unobserved."""

import jaxem

data = jaxem.Data([9, 8, 5, 4, 7], trials=10)
model = jaxem.Mixture(jaxem.Binomial(), k=2, weights=[0.5, 0.5])

result = jaxem.fit(model, data, init={"probs": [0.7, 0.5]}, accelerate=False, tol=0, max_iter=12, history=True)
print("iteration  coin A          coin B          log-likelihood")
for iteration, (prob_a, prob_b) in enumerate(result.history["params"]["probs"]):
    print(f"{iteration:9}  {prob_a:.12f}  {prob_b:.12f}  {result.history['log_likelihood'][iteration]:.6f}")

print("\nPosterior probability of coin A for each set:", result.responsibilities(data)[:, 0].round(3), end="\n\n")
print(jaxem.fit(model, data).summary(data))
