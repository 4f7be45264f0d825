# Simulates a small cohort, fits it with mvs, and writes both to the file named:
#
#     Rscript tests/mvs/reference.R tests/mvs/reference.json
#
# The stored file comes from the fitting functions of mvs 1.0.2 and MRM() of mvs 2.0.0, on glmnet 5.0.
suppressMessages({
  library(glmnet)
  library(mvs)
})
n_train <- 80
n_test <- 15
n_folds <- 4
widths <- c("mri/thickness" = 4, "mri/voxels" = 85, "blood/proteins" = 5, "blood/noise" = 3)
base_lambdas <- 10^seq(1.5, -1.5, by = -0.25)
meta_lambdas <- 10^seq(-0.75, -3, by = -0.25)

# mvs has no argument for its folds or its lambdas. These make them those of an unshuffled KFold, and fixed grids.
runs_of <- function(y, k) sort(rep(seq_len(k), length.out = length(y)))
assignInNamespace("kFolds", runs_of, "mvs")
plain_cv <- glmnet::cv.glmnet
fixed_cv <- function(x, y, nfolds, alpha, lambda.min.ratio, ...) {
  lambdas <- if (alpha == 0) base_lambdas else meta_lambdas
  plain_cv(x, y, alpha = alpha, lambda = lambdas, foldid = runs_of(y, nfolds), control = list(thresh = 1e-12), ...)
}
assignInNamespace("cv.glmnet", fixed_cv, "glmnet")

set.seed(1)
n <- n_train + n_test
y <- rbinom(n, 1, 0.45)
effects <- c(0.6, 0.22, 0.6, 0)
view <- rep(seq_along(widths), widths)
x <- round(matrix(rnorm(n * sum(widths)), n) + outer(y, effects[view]), 1)
train <- seq_len(n_train)
centred <- sweep(x, 2, colMeans(x[train, ]))
scaled <- sweep(centred, 2, sqrt(colMeans(centred[train, ]^2)), "/")

fit_levels <- function(views, paths) {
  levels <- ncol(views) + 1
  stacked <- c(0, rep(1, levels - 1))
  fit <- MVS(scaled[train, ], y[train], views, levels = levels, alphas = stacked, nnc = stacked, nfolds = n_folds,
             progress = FALSE)
  models <- unlist(lapply(fit, function(level) level$models), recursive = FALSE)
  weights <- unlist(lapply(models[-seq_along(widths)], function(model) coef(model, s = "lambda.min")[-1]))
  list(
    paths = paths,
    lambdas = unname(sapply(models, function(model) model$lambda.min)),
    weights = unname(weights),
    cv_predictions = fit[[1]]$CVs,
    test_probability = drop(predict(fit, scaled[-train, ])),
    mrm = MRM(fit, constant = mean(y[train]))
  )
}

reference <- list(
  x = x, y = y, widths = unname(widths), n_train = n_train, n_folds = n_folds,
  base_lambdas = base_lambdas, meta_lambdas = meta_lambdas,
  two_levels = fit_levels(cbind(view), c(basename(names(widths)), "/")),
  three_levels = fit_levels(cbind(view, c(1, 1, 2, 2)[view]), c(names(widths), "mri", "blood", "/"))
)
jsonlite::write_json(reference, commandArgs(trailingOnly = TRUE)[1], auto_unbox = TRUE, digits = I(7))
