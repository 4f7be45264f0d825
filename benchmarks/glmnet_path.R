# Seconds for one path of 100 lambdas, on nine tenths of the rows.
# Arguments: a file of float32 values by column, with the outcome first; rows; columns; paths to average over;
# the family; the mixing value; the smallest lambda as a share of the largest. For "cox", censored times are negative.
args <- commandArgs(TRUE)
n <- as.integer(args[2])
values <- matrix(readBin(args[1], "double", n * as.numeric(args[3]), size = 4), n)
paths <- as.integer(args[4])
suppressMessages(library(glmnet))
is_cox <- args[5] == "cox"
path <- function(x, y) {
  settings <- list(family = args[5], alpha = as.numeric(args[6]), lambda.min.ratio = as.numeric(args[7]))
  if (is_cox) {
    y <- survival::Surv(abs(y), y > 0)
    settings$cox.ties <- "breslow"
  }
  do.call(glmnet, c(list(quote(x), quote(y), standardize = FALSE), settings))
}
invisible(path(matrix(rnorm(200), 50), if (is_cox) 1:50 else rep(0:1, 25)))  # It loads the family's code.
seconds <- 0
for (k in seq_len(paths)) {
  train <- seq_len(n) %% 10 != k %% 10
  x <- values[train, -1]
  seconds <- seconds + system.time(path(x, values[train, 1]), gcFirst = FALSE)[["elapsed"]]
}
cat(seconds / paths)
