"""Tuning constants, each with its reason.

Distances are in the per-observation Fisher metric, in which 1 is the change in a parameter that one row can detect.
Objective values are in units of log-likelihood. A `ByDtype` holds one value for float32 and one for float64.
"""

from typing import NamedTuple


class ByDtype(NamedTuple):
    float32: float
    float64: float


# Default options

DEFAULT_TOL = 1e-8  # leaves the log-likelihood within 0.001 of the optimum at any practical row count
DEFAULT_MAX_ITER = 5_000  # accelerated runs need tens of iterations; only flat ridges need thousands
DEFAULT_MAX_ITER_WITH_HISTORY = 1_000  # the history is allocated at full length

# Linear algebra

MAX_FUSED_TERMS = 4  # up to this inner dimension, fused elementwise products are faster than a matrix product
MAX_FUSED_OUTPUTS = 24  # likewise for the number of outputs of a sum over rows
MAX_FUSED_SECANT_SIZE = 64  # likewise for the length of the vectors in a Gram matrix
MAX_LDL_SIZE = 48  # above it, LAPACK's Cholesky is faster than vectorized elimination
HESSIAN_BATCH_SIZE = 32  # tangents evaluated together; bounds the memory of a Hessian
DIVISION_GUARD = 1e-30  # added to a nonnegative denominator; negligible, and normal in float32

# Newton steps

MIN_CURVATURE = ByDtype(2e-6, 1e-11)  # scaled curvature below this is rounding error, so the direction is flat
MIN_PIVOT_RATIO = 0.1  # times MIN_CURVATURE: floor of a pivot, so that a gradient along a flat direction still moves
SINGULAR_CURVATURE_RATIO = 4  # times MIN_CURVATURE: a step reports singularity before it stops moving
MAX_NEWTON_STEP = 3.0  # the quadratic model of a log-density is unreliable farther away
MAX_COVARIANCE_NEWTON_STEP = 0.5  # longer steps tend to leave the positive definite cone
NEWTON_BACKTRACKING_FACTOR = 0.3  # shortens a rejected Newton step; each trial costs an E-step
MIN_COMPONENT_WEIGHT = 1e-12  # keeps the scaling of an empty component's Newton system finite
UPPER_BOUNDARY_MARGIN = ByDtype(5e-4, 1e-7)  # keeps 1 - p representable in a Newton step

# Acceleration

# (most parameters, secant pairs). More pairs than parameters make the least-squares system singular.
ANDERSON_MEMORY = ((5, 3), (30, 5), (float("inf"), 8))
ANDERSON_RIDGE = ByDtype(1e-5, 1e-9)  # relative to the diagonal; secants become collinear near convergence
INITIAL_TRUST_RADIUS = 0.1  # early extrapolations must not leave the basin of the start
MAX_TRUST_RADIUS = 10  # no linear model of the EM map holds farther away
TRUST_RADIUS_FACTOR = 3  # growth after an accepted step and reduction after a rejected one
BOUNDARY_ESCAPE_DISTANCE = 1e-3  # within it, EM leaves a boundary by steps that are shorter than tol
MIN_BOUNDARY_GROWTH = ByDtype(1.01, 1.0001)  # growth of the distance in one step that rounding cannot explain
MIN_BOUNDARY_ESCAPE_STEP = 3e-4  # long enough for the following EM steps to be measurable
MIN_PRECONDITIONED_ROW_RATIO = 32  # of a stream to its sample, whose iterations then take less time than they save
MAX_PRECONDITIONED_RESIDUAL = 0.03  # a run with a longer step may still change its basin
MIN_PRECONDITIONED_AMPLIFICATION = 1.3  # below it, plain steps gain over half a digit in each pass
MAX_SAMPLE_ITERATIONS = 30  # after one pass; at most about as long as a pass
SAMPLE_RESIDUAL_RATIO = 0.02  # of the residual of the pass; the error of the sample is larger

# Termination

OBJECTIVE_ROUNDING_ULPS = ByDtype(4, 32)  # rounding error of a sum over rows; float32 has no digits to spare
COORDINATE_ROUNDING_ULPS = 2  # a coordinate is rounded once when decoded and once when encoded
MIN_CONVERGENCE_ITERATIONS = 3  # the rate of convergence is estimated from two secants
MAX_RESIDUAL_ABOVE_ROUNDING = 1e-4  # rounding of a narrow component's location must not hide a shrinking scale
MAX_STALL_ITERATIONS = 10  # after this many without progress, a tiny residual is rounding error
MIN_PLATEAU_RESIDUAL = 3e-5  # well above the rounding error of responsibilities in float32
MAX_PLATEAU_ITERATIONS = 60  # near coinciding components, the gain can stay below rounding error for tens
STALL_GAIN_RATIO = 4  # times the objective's rounding error: the largest expected gain of a stalled run
MAX_BOUNDARY_STALL_ITERATIONS = 40  # ends a run whose escapes from a boundary keep being rejected
MIN_STABLE_SCALE_RATIO = ByDtype(0.99, 0.9999)  # a scale that shrinks faster in one step may be collapsing
MIN_PRUNING_ITERATIONS = 4  # earlier estimates of the final objective are unreliable
PRUNING_SAFETY_FACTOR = 30.0  # by which a run may exceed its estimated remaining gain
MIN_EARLY_RANKING_COLUMNS = 16  # in fewer, a penalty in every optimum is rare, and the pauses take time to compile
EARLY_RANKING_PENALTY = 0.5  # for each observation; chance clusters have far less
MAX_PENALTY_SLOPE = 1  # for each observation and unit of distance, in which a log width changes by at most about this
OBJECTIVE_ATOL = 2e-4  # a smaller gain does not replace the best run; well under the promised 0.001

# Boundaries

BOUNDARY_TOLERANCE = ByDtype(3e-3, 1e-4)  # a coordinate this near a boundary is on it
BOUND_ROUNDING_ULPS = 64  # a clipped coordinate moves by this much when decoded and encoded again
INIT_BOUNDARY_MARGIN = ByDtype(1e-3, 1e-7)  # moves init off a boundary, which is a fixed point of EM, imperceptibly
RESTART_BOUNDARY_MARGIN = 1e-3  # an optimum on a subsample's boundary may be interior on all rows
PRIOR_SUPPORT_MARGIN = 0.1  # starts lie this far inside a prior's support, where its gradient is finite
MAX_MARGIN_FRACTION = 0.25  # of the support's length, so that the two margins do not meet

# Starts

KMEANS_ROWS_PER_COMPONENT = 32  # locate a center to a fifth of its width, from where EM takes over
FIRST_LLOYD_STEPS = 4  # the first start is close to k-means, which solves easy problems
MAX_LLOYD_STEPS = 3  # exclusive; later starts take fewer steps, and so differ more
FEATURES_PER_LLOYD_ROUND = 16  # with more features, EM changes a partition less, and costs more than a Lloyd step
FEATURES_PER_SEED_CANDIDATE = 4  # in many dimensions, distances tell a new cluster from a seeded one only weakly
MAX_SEED_CANDIDATES = 8  # more seldom find a better seed
RANDOM_LABELS_PROBABILITY = 0.25  # finds components that differ in shape and not in location
FEATURE_WEIGHTING_PROBABILITY = 0.5  # random feature weights let some starts ignore columns of pure noise
MAX_SMOOTHING = 0.5  # the largest fraction of each row that a fresh start spreads over all components
START_RESPONSIBILITY = ByDtype(
    1e-30, 1e-200
)  # of every row in every component; it defines a column that its own rows lack
SPARE_RESPONSIBILITY = 1e-10  # starts a spare component on all rows, with no effect on what the components share
START_BOUNDARY_MARGIN = 0.05  # a boundary is a fixed point, and EM leaves its neighborhood slowly
START_EXTRA_ROWS = 2  # beyond those that a component fits exactly, so that it does not collapse at once
ANNEALING_PROBABILITY = 0.7  # the other starts keep small components, which annealing merges
ANNEALING_STEPS = 40  # each costs less than an iteration
MAX_ANNEALING_VARIANCE = 1.3  # on the scale of the link; from 0.3, wide data need ten times as many starts
ANNEALING_VARIANCE_RATIO = 0.5  # of the residual variance, which includes that of sampling
FULL_ANNEALING_STARTS = 14  # of a series: one cycle of moves
MILD_ANNEALING_PROBABILITY = 0.7  # of the later annealed starts
MIN_TEMPERATURE = 1e-3  # the variance is then that of sampling a count of a thousand
ANNEALING_COOLING = 0.09  # the last variance over the first; EM does the rest

# Moves

SCAN_WINDOW_SIZES = (1, 3, 9, 27, 81)  # in rows, each three times the last; EM widens a component that starts too small
SCAN_CONTRAST = 0.5  # of the level around a window is subtracted; all of it would hide a broad excess
SMALL_WINDOW_PENALTY = 2  # over the root of the size; the largest score of a single row by chance is about this higher
MAX_SCAN_POWER = 8  # draws range from uniform to nearly greedy
SCAN_SCORE_RANGE = (0.5, 10)  # every window can be drawn, and no outlier takes all draws
MAX_LOG_RATIO = 1e4  # keeps sums finite where the fit gives a row no density
TIE_BREAKING_NOISE = 1e-3  # above rounding error, which would otherwise decide between symmetric choices
MIN_REMAINING_DENSITY = 1e-3  # the fraction of a row's density that other components are assumed to recover
REMOVAL_TEMPERATURE = 0.8  # a component of ten times the loss is removed about 20 times less often
POWER_ITERATIONS = 2  # favor a component's long axes without always finding the longest
OUTLIER_RADIUS = 0.5  # squared, relative to the mean: rows nearer to the outermost belong with it
SPLIT_FRACTIONS = (0.2, 0.8)  # of a component's rows; more uneven splits are found as balls
CORE_FRACTIONS = (0.1, 0.6)  # likewise; a larger core is hardly narrower than its component
RESAMPLED_FRACTIONS = (0.15, 0.7)  # with more rows, a run returns to the same optimum
RESAMPLING_OVERFIT = 30  # from about here, omitting rows improves a fit more often than moving a component does
MIN_DUPLICATE_PENALTY = 1  # a spare component gains more than a smaller penalty
MAX_KEPT_CHANGE = 0.25  # of a component's rows; after a larger change, its parameters are a poor start

# Multistart

STARTS_PER_PAIR = 0.6  # of a component to remove and one to split; greedy moves make some pairs unnecessary
NEWTON_EXTRA_STARTS = 5  # shape parameters and covariates add optima, and their starts are rougher
STARTS_PER_RIVAL = 0.25  # relative; the series then ends only if rivals are a small share of its starts
MAX_PENALTY_AS_RIVALS = 60  # before a collapse is accepted, even a pair of components gets two cycles of moves
MAX_STARTS_PER_COMPONENT = 30  # in a series; later starts seldom improve a fit
SEARCH_WORK = 3e7  # starts of a series, times distinct rows, times parameters; about a second
MIN_AFFORDABLE_STARTS = 10  # in a series, however expensive: the greedy moves of each kind
MAX_SERIES_WORK = 2e9  # like SEARCH_WORK; about a minute, beyond which a series need not grow with k
MAX_SERIES_COUNT = 4  # with very many parameters, small improvements never stop
RUNNER_UP_GAP = 5  # an optimum this close to the best can be one move from a better one
RUNNER_UP_PROBABILITY = 0.6  # that a random move starts from it
TOP_CANDIDATE_COUNT = 3  # optima of a subsample that may be refined on all rows
SAME_OPTIMUM_ATOL = 5e-3  # a pruned run ends about this far below its optimum
DISTINCT_CANDIDATE_ATOL = 5e-2  # candidates with closer objectives count as one optimum
DECISIVE_OBJECTIVE_GAP = 15.0  # an optimum this far below the best is no competitor
CANDIDATE_GAP_PER_PARAMETER = 0.5  # the expected overfit of a subsample, by Wilks' theorem
SUBSAMPLE_TOL = 1e-3  # below the sampling error of an optimum on the subsample
STREAM_SAMPLE_TOL = 1e-5  # likewise on a stream's sample; too large for the perturbation test

# Selection

MAX_EXHAUSTIVE_CANDIDATES = 12  # up to here each gets the whole default search; of more, only those near the best do
SCREENING_WORK = 320  # of each of more candidates, in starts times k^2, to which the time of a start is proportional
MIN_SCREENING_STARTS = 4  # k-means, and the moves that most often improve it
COMPETITIVE_CRITERION_GAP = (
    5  # below the best criterion, as a log-likelihood; after its neighbors, a fit seldom gains more
)
MAX_NEIGHBOR_ROUNDS = 4  # an improvement moves one neighbor farther in each; later rounds change few fits
NEIGHBOR_SPLIT_COUNT = 2  # components of a smaller fit that are split: the one that fits worst, then the heaviest
NEIGHBOR_MERGE_COUNT = 2  # components of a larger fit that are removed, the lightest first
NEIGHBOR_QUEUE_SIZE = 8  # starts in one call; about all those of one round
MAX_COLUMNS_FOR_MERGED_STRUCTURES = 20  # in more, full matrices cost the diagonal structures more than compiling does
COMPILATION_WORK = 3e7  # rows times coordinates of a search that takes as long as its compilation
GROUP_WORK_RATIO = 8  # small groups run every start on all their rows, and not on a subsample

# Subsampling

MIN_SUBSAMPLE_SIZE = 4096  # resolves components of about 1% of the rows
SUBSAMPLE_ROWS_PER_PARAMETER = 8  # fewer rows make optima overfit the subsample
SUBSAMPLE_ROWS_PER_COMPONENT = 100  # leaves rows for components of a tenth of the mean weight
OUTLIER_SAMPLING_FRACTION = 0.25  # of the draws are by squared distance, so that a rare distant component is included
LABEL_SAMPLING_FRACTION = 0.1  # of the draws are divided equally among known labels: at least 10 for each
STREAM_ROWS_PER_LABEL = 8  # the first rows of each known label get the highest importance, so that it is in the sample
STREAM_SAMPLE_ROWS_PER_PARAMETER = 16  # twice the subsample's, so that the search has rows to refine on
STREAM_BUFFER_RATIO = 4  # buffered rows for each row of a stream's sample; amortizes pruning in bounded memory
STREAM_SCALING_ROUNDS = 3  # estimates of the variances in one pruning, each without the outliers that dominated before

# Degeneracy and identification

MIN_COMPONENT_ROWS = 1e-3  # a component with fewer is empty
WIDTH_FLOOR_RATIO = 1e-4  # of the smallest gap; distinct values give such a width only at weights 1e8 apart
COLLAPSED_DENSITY_ERROR = ByDtype(1.2e-3, 2e-5)  # of a log-density: epsilon over the floor of a conditional variance
TIE_ULPS = ByDtype(2, 1024)  # closer values differ by the rounding error of the arithmetic that made them
SMALL_COMPONENT_EXTRA_ROWS = 9  # a component is small below this plus twice the rows that it fits exactly
FREE_LOG_WIDTH_RATIO = 0.4  # small components may be this much narrower than the typical one without a penalty
NARROWNESS_PENALTY = 4  # for each location parameter; with 2, chance clusters mislead BIC in 5% of small samples
EXACT_FIT_PENALTY = 8  # of a column with no more rows than location parameters; an outlier of 6 sigma gains more
CORRELATION_ROWS_PER_COLUMN = (1.5, 2.25)  # below, chance dominates the correlations; above, it favors no optimum
MAX_CORRELATION_OVERFIT = 50  # of a typical component; merging two clusters often costs no more
MAX_POOLED_SHARE = 0.5  # the other half still finds components that differ only in their covariances
SINGULAR_ROWS_PER_COLUMN = (0.75, 1.25)  # about the rows below which a covariance is singular
SINGULAR_PENALTY = 12  # times the pooled share and the overfit
ISOLATED_DISTANCES = (0.5, 0.8)  # squared mean differences over summed variances, averaged over the columns
COINCIDENT_MARGIN = 0.05  # a cluster explains its rows better than the other components by far more
CHANCE_GAIN_MARGIN = 8  # beyond twice its penalty; chance clusters practically never gain more
CHANCE_TIE_COUNT = 2  # times MAX_COPY_COUNT: the most copies that a resample of a few hundred rows holds
MAX_COPY_COUNT = 3  # a resample holds more copies of under 2% of the rows
MAX_SMALLEST_COUNT = 8  # a table of counts has one this small; more divisors would read rounded weights as counts
MIN_TABLE_OCCUPANCY = 0.55  # of a grid through the values; ten continuous ones fill about a third
LARGE_SMALLEST_COUNT = 100  # assumed in a table whose counts have no recognizable unit; penalties are then minor
COUNT_RTOL = 1e-5  # above the rounding error of a sum of float32 weights
DUPLICATE_COMPONENT_DISTANCE = ByDtype(1e-2, 1e-3)  # EM merges two components sublinearly, so they stop this far apart
PERTURBATION_RANGE = 0.06  # long enough to move along a ridge, and short enough to stay in the basin
MAX_PERTURBATION_RUNS = 2  # the second resolves what the first leaves undecided
MIN_RIDGE_DISTANCE = ByDtype(5e-3, 1e-4)  # two runs to one strict maximum end closer than this
MIN_RIDGE_DISTANCE_PER_TOL = 300  # and closer than this multiple of tol
RIDGE_OBJECTIVE_ATOL = 1e-7  # points on one ridge differ in objective only by the convergence error
MIN_INFORMATION_PIVOT = ByDtype(1e-6, 1e-11)  # of the information scaled to a unit diagonal; below, it is singular
MAX_SORT_COLUMNS = 3  # means of further columns practically never break a tie
MIN_ALIGNMENT_GAIN = 1e-5  # a smaller gain in overlap is rounding error, on which swaps could cycle

# Row blocks, tiles and batches

MIN_ROWS_FOR_MATMUL_E_STEP = 4096  # with fewer rows, the matrix form saves less time than it takes to compile
CPU_BLOCK_ELEMENTS = 2**16  # the intermediate arrays of a block fit the L2 cache
ACCELERATOR_BLOCK_ELEMENTS = 2**25  # amortizes kernel launches in bounded memory
MIN_BLOCK_ROWS = 256  # amortizes the per-block work on the parameters
MAX_UNBLOCKED_ELEMENTS = 2**20  # of an intermediate array of a start; on smaller ones, blocks only take time to compile
MAX_CPU_BLOCK_ROWS = 1024  # longer blocks of few components go to YNNPACK, whose softmax is slower than XLA's
MAX_HOST_ELEMENTS = 2**17  # an iteration on a CPU then takes about as long as launching its kernels on a GPU
TILE_ELEMENTS = 2**21  # rows times columns times components of the datasets that advance together; fills a GPU
COMPACTION_INTERVAL = 12  # iterations between two compactions of a tile: about one run, and twice the cost of proposing
CPU_BATCH_ELEMENTS = 2**13  # of y in one call on groups: short calls balance the threads and can be interrupted
LONG_CALL_RATIO = 4  # for very many groups, where the Python time of each call would limit the number of threads
MIN_BATCHES_FOR_LONG_CALLS = 256  # still leaves several calls to each of 16 threads
MIN_LONG_CALL_GROUPS = 32  # with fewer in a call, the usual counts of replicates would compile for both sizes
ACCELERATOR_BATCH_ELEMENTS = 2**23  # amortizes transfers and launches
MIN_SPECULATION_WORK = 2**19  # rows times coordinates of a search; a start then takes far longer than its two calls
MAX_SPECULATION_ELEMENTS = 2**26  # rows times components of the starts in threads, besides any being cancelled
CHUNK_ELEMENTS = 2**19  # of one chunk of a stream, and of its in-memory sample; amortizes a call from the host
MIN_CHUNK_ROWS = 4096  # at least MIN_ROWS_FOR_MATMUL_E_STEP and MIN_SUBSAMPLE_SIZE
MIN_CHUNKS_FOR_THREADS = 4  # a table of fewer chunks is faster in one compiled call
COLUMN_BLOCK_ELEMENTS = 2**23  # of the columns that are dense at one time; amortizes the wait for the last thread
PREDICTION_CHUNK_ELEMENTS = 2**18  # rows times columns times components of one prediction call; stays in cache
MIN_PREDICTION_CHUNK_ROWS = 1024  # amortizes a call from the host

# Padding and deduplication

SMALL_BUCKET_SIZES = (32, 80, 160, 288, 512, 1024, 2048)  # coarse, since compiling costs far more than padding rows
MAX_PADDING_ROWS = 100_000  # in a bucket of groups; costs less than compiling for another size
NEGLIGIBLE_PADDING_ROWS = 16  # in one group; costs less than the fixed work of an iteration
MIN_DEDUPLICATION_ROWS = 81  # smaller data are padded to about this many anyway
DEDUPLICATION_PART_ROWS = 2**16  # of the groups that are merged together; their keys stay in cache
PILOT_SAMPLE_SIZE = 20_000  # rows that show whether a large table has enough duplicates
MIN_ROWS_FOR_PILOT_SAMPLE = 60_000  # on smaller tables the pilot saves too little
MAX_PILOT_DISTINCT_FRACTION = 0.9  # above it, deduplication is unlikely to halve the table

# Compilation. Work is rows times coordinates.

MAX_ROWS_FOR_PLAIN_SUMS = 2048  # longer sums are faster in a tree
MAX_PLANNED_WORK = 2**19  # beyond it a plan saves a negligible part of the time, and its constants take memory
MAX_SMALL_WORK = 2**16  # a stage that runs once then takes a few milliseconds without optimization

# Progress and interruption

PROGRESS_DELAY_SECONDS = 5  # short calls print nothing
PROGRESS_INTERVAL_SECONDS = 0.2  # between two updates while a thread works
MAX_BLOCKING_SECONDS = 0.5  # a program that took longer runs in another thread, which costs about 0.2 ms
SEARCH_CALL_SECONDS = 0.2  # of one call of a search; far longer than its dispatch
FIRST_CALL_WORK = 2e7  # about 0.05 s for a Normal, and under a second for the most expensive densities
ITERATION_OVERHEAD_WORK = 1e4  # the bookkeeping of an iteration takes as long as this work
ITERATIONS_PER_PROPOSAL = 5  # about the time to propose and to rank a start
MAX_CALL_GROWTH = 4  # the iterations of the next call may be slower
MAX_CALL_ITERATIONS = 2**20  # keeps the sum with an iteration count within int32

# Standard errors and model selection

CONJUGATE_GRADIENT_TOL = (1e-5, 1e-10)  # of the residual, relative to the right side; near what rounding allows
CONJUGATE_GRADIENT_DRIFT = 100  # the true residual may exceed the recursively updated one by this factor
MAX_CONJUGATE_GRADIENT_STEPS = 5_000  # each costs about as much as an EM iteration, so this matches max_iter
DATA_MISMATCH_RTOL = (1e-4, 1e-6)  # of the log-likelihood; far above rounding, so the data must differ from the fit's
ROUNDED_DATA_MISMATCH_RTOL = 1e-3  # likewise, where only one of the fit and the data has been rounded to float32
MAX_REGULARIZED_GRADIENT = 1e-3  # per row, in scaled coordinates; it is about the relative error of the derivatives
MIN_DESIGN_EIGENVALUE = (1e-5, 1e-11)  # relative to the largest; a smaller one is the rounding error of 0
MIN_NULL_SPACE_LOADING = (1e-4, 1e-10)  # likewise, for a squared loading on the eigenvectors of those
MIN_OBSERVATIONS_PER_OUTCOME = 4  # with fewer, simulating rows costs less than simulating the count of each outcome
MIN_OUTCOME_CUTOFF = 24  # added to twice the largest count, it usually covers the tail at once
MAX_OUTCOME_TAIL = 1e-11  # the probability of the omitted outcomes; just above the rounding error of their sum
CRITERION_ATOL = 1e-3  # criteria and test statistics this close are equal, given the accuracy of the fits
MAX_FAILED_REPLICATE_FRACTION = 0.05  # omitting more can bias a 95% interval or a test at the 5% level
MIN_MEAN_WEIGHT = 0.1  # of the units of positive weight; below it, sample_weight does not count them
MIN_TOTAL_WEIGHT = 1.5  # also rejects weights that sum to 1 over ten units or fewer
MIN_MEAN_WEIGHT_OF_FEW_UNITS = 0.75  # lowers that minimum, so that a single unit of weight 1 is accepted
TOTAL_WEIGHT_RTOL = 1e-3  # so that rounding does not decide at a minimum, as with a constant weight of 0.1

# NUTS

WARMUP_TRANSITIONS = 300  # the preconditioned posterior needs little adaptation
INITIAL_STEP_SIZE = 0.5  # suits a standard Normal target
MAX_TREE_DEPTH = 8  # deeper trees mean that the preconditioner has failed, which a retry handles better
RETRY_SETTINGS = ((1, 0.85), (4, 0.95), (16, 0.99))  # (thinning, target acceptance) for chains that mix poorly
MIN_PRECONDITIONER_DIAGONAL = 1e-12  # keeps the equilibration of a flat coordinate finite
MIN_PRECONDITIONER_EIGENVALUE = 1e-6  # along a ridge, curvature overstates the width of the posterior
SADDLE_EIGENVALUE_OFFSET = 0.1  # across a saddle, curvature says nothing about that width
ACCELERATOR_CHAIN_COST = 16  # of a chain relative to a fit; bounds the memory of vectorized chains
DETERMINISTIC_CHECK_COST = 8  # of a Hessian or a long search relative to a fit

# Cross-check

MAX_R_HAT = 1.01  # recommended by Vehtari et al. (2021)
MIN_EFFECTIVE_DRAWS = 200  # estimates a posterior mean to 0.07 standard deviations
MAX_DIVERGENT_FRACTION = 0.01  # more divergences can bias the posterior mean
MAX_Z_SCORE = 3.0  # posterior standard deviations; a mode is nearer to the mean of any unimodal posterior
MAX_STATIONARY_DISTANCE = ByDtype(2e-2, 1e-3)  # standard errors; converged fits are well within it
MIN_NONSTATIONARY_DISTANCE = ByDtype(1e-1, 1e-2)  # standard errors; beyond any convergence error
STATIONARY_ROUNDING_ULPS = 4  # of the reported parameters, added to both distances
SADDLE_ATOL = 1e-3  # scaled negative curvature beyond this, plus the next, is not rounding error
SADDLE_RTOL = 1e-6  # relative to the largest curvature
REFERENCE_BOUNDARY_MARGIN = 3e-4  # NumPyro's densities clamp, or lose their digits, nearer to a boundary
INWARD_STEPS = (0.0, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3)  # a line search that tests a boundary optimum
LOG_LIKELIHOOD_ATOL = 1e-3  # between EM's and NumPyro's log-likelihood, besides the next
LOG_LIKELIHOOD_RTOL = ByDtype(1e-3, 1e-5)  # NumPyro's densities lose more digits than EM's
MIN_OBJECTIVE_GAIN = 0.01  # of a restart over the fit, besides the next; above the convergence error
OBJECTIVE_GAIN_RTOL = ByDtype(1e-4, 1e-9)  # the rounding error of the fit's objective
RESTARTS_PER_COMPONENT = 20  # several times the default search's minimum
MAX_RESTARTS = 100  # bounds the time of a check
