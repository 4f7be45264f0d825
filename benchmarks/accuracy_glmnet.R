# Tuned glmnet fits, for accuracy.py. Each line of input gives a family, an alpha and a folder of matrices.
# Each line of output gives the fit's CPU seconds, then its predictions for the test rows.
suppressMessages(library(glmnet))
input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  request <- strsplit(line, "\t")[[1]]
  read <- function(name) {
    path <- file.path(request[3], name)
    readBin(path, "double", file.size(path) / 8)
  }
  y <- read("y")
  x <- matrix(read("x"), length(y))
  new_x <- matrix(read("new_x"), ncol = ncol(x))
  clock <- system.time({
    fit <- cv.glmnet(x, y, family = request[1], alpha = as.numeric(request[2]), foldid = read("fold"))
    predictions <- predict(fit, new_x, s = "lambda.min", type = "response")
  })
  cat(sprintf("%.15g", c(clock[["user.self"]] + clock[["sys.self"]], predictions)), "\n")
  flush(stdout())
}
