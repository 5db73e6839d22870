"""Latent class regression: two classes of students, with mixing weights that depend on grades (Dayton 1998)."""

from pathlib import Path

import pandas as pd

import jaxem

students = pd.read_csv(Path(__file__).parent / "data" / "cheating.csv").dropna(subset="GPA")
data = jaxem.Data(students[["LIEEXAM", "LIEPAPER", "FRAUD", "COPYEXAM"]], membership_x=students[["GPA"]])

result = jaxem.fit(jaxem.Mixture(jaxem.Bernoulli(), k=2, weights=jaxem.LogisticWeights()), data)
print(result.summary(data))
print(f"\nlog-likelihood {result.log_likelihood:.4f}; Linzer and Lewis (2011) report -429.6384\n")
print(jaxem.cross_check(result, data))
