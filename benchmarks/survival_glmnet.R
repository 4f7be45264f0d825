# glmnet's Cox model, for survival.py. Arguments: a folder of float64 matrices, stored by column; the mixing value.
# It prints cv.glmnet's predictions for the rows of `new_x`, tuned on the folds in `fold`.
suppressMessages(library(glmnet))
args <- commandArgs(TRUE)
read <- function(name) readBin(file.path(args[1], name), "double", file.size(file.path(args[1], name)) / 8)
y <- survival::Surv(read("time"), read("event"))
x <- matrix(read("x"), nrow(y))
fit <- cv.glmnet(x, y, family = "cox", cox.ties = "breslow", alpha = as.numeric(args[2]), foldid = read("fold"))
cat(sprintf("%.15g", predict(fit, matrix(read("new_x"), ncol = ncol(x)), s = "lambda.min")))
