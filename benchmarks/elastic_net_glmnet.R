# One path by glmnet, for elastic_net.py. Prints its seconds, then its objective at each lambda.
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
read <- function(name, size = 8) {
  path <- file.path(arguments[1], name)
  readBin(path, "double", file.size(path) / size, size)
}
ratio <- as.numeric(arguments[2])
y <- read("y")
x <- matrix(read("x", 4), length(y))
lambdas <- read("lambdas")

seconds <- system.time(fit <- glmnet(x, y, "binomial", alpha = ratio, lambda = lambdas, standardize = FALSE))[["elapsed"]]

eta <- predict(fit, x)
penalty <- ratio * colSums(abs(fit$beta)) + (1 - ratio) / 2 * colSums(fit$beta^2)
cat(sprintf("%.15g", c(seconds, colMeans(log1p(exp(eta)) - y * eta) + fit$lambda * penalty)), "\n")
