# glmnet's Cox model, for survival.py. Arguments: a folder of float64 matrices, stored by column; the mixing value.
# With `new_x` in the folder, it prints cv.glmnet's predictions for those rows, tuned on the folds in `fold`.
# Without, it prints the mean seconds of a path of 100 lambdas, over each fold's training rows.
suppressMessages(library(glmnet))
args <- commandArgs(TRUE)
read <- function(name) readBin(file.path(args[1], name), "double", file.size(file.path(args[1], name)) / 8)
y <- survival::Surv(read("time"), read("event"))
x <- matrix(read("x"), nrow(y))
fold <- read("fold")
alpha <- as.numeric(args[2])
if (file.exists(file.path(args[1], "new_x"))) {
  fit <- cv.glmnet(x, y, family = "cox", cox.ties = "breslow", alpha = alpha, foldid = fold)
  cat(sprintf("%.15g", predict(fit, matrix(read("new_x"), ncol = ncol(x)), s = "lambda.min")))
} else {
  path <- function(k) {
    glmnet(x[fold != k, ], y[fold != k], "cox", cox.ties = "breslow", alpha = alpha, standardize = FALSE,
           lambda.min.ratio = if (0.9 * nrow(x) < ncol(x)) 0.01 else 1e-4)
  }
  invisible(path(1))
  cat(system.time(for (k in unique(fold)) path(k))[["elapsed"]] / max(fold))
}
