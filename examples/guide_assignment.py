"""Assigning CRISPR guides to cells: one mixture for each column of a sparse matrix of cells by guides."""

import numpy as np
from scipy import sparse

import jaxem

CELL_COUNT = 200_000
GUIDE_COUNT = 500
rng = np.random.default_rng(0)

# Each cell carries one guide, which gives it tens of reads. The last 20 guides are in no cell.
cell_indices = np.arange(CELL_COUNT)
true_guides = rng.integers(0, GUIDE_COUNT - 20, CELL_COUNT)
mean_reads = rng.uniform(15, 60, GUIDE_COUNT)
shape = (CELL_COUNT, GUIDE_COUNT)
counts = sparse.coo_array((rng.poisson(mean_reads[true_guides]), (cell_indices, true_guides)), shape)

# Ambient reads fall on any guide in any cell.
ambient_count = 5 * CELL_COUNT
counts += sparse.coo_array((np.ones(ambient_count, int), rng.integers(0, shape, (ambient_count, 2)).T), shape)

model = jaxem.Mixture(jaxem.Poisson(), k=2)
fits = jaxem.fit_columns(model, counts)
print(fits)

# A guide that is in no cell needs only the ambient component, so all its labels are 0.
selection = jaxem.select(model, counts, k=[1, 2])
is_assigned = selection.predict(counts) > 0
print(f"guides with two components: {(selection.best_k == 2).sum()} of {GUIDE_COUNT}")
print(f"cells with exactly one guide: {np.mean(is_assigned.sum(1) == 1):.1%}")
print(f"cells with their true guide: {np.mean(is_assigned[cell_indices, true_guides]):.1%}")
