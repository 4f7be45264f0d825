# Seconds for one path of 100 lambdas, on nine tenths of the rows.
# Arguments: a file of float32 values by column, with the outcome first; rows; columns; paths to average over;
# the family; the mixing value; the smallest lambda as a share of the largest.
args <- commandArgs(TRUE)
n <- as.integer(args[2])
values <- matrix(readBin(args[1], "double", n * as.numeric(args[3]), size = 4), n)
paths <- as.integer(args[4])
suppressMessages(library(glmnet))
invisible(glmnet(matrix(rnorm(200), 50), rep(0:1, 25), "binomial"))
seconds <- 0
for (k in seq_len(paths)) {
  train <- seq_len(n) %% 10 != k %% 10
  x <- values[train, -1]
  seconds <- seconds + system.time(
    glmnet(x, values[train, 1], args[5], alpha = as.numeric(args[6]), lambda.min.ratio = as.numeric(args[7]),
           standardize = FALSE),
    gcFirst = FALSE
  )[["elapsed"]]
}
cat(seconds / paths)
