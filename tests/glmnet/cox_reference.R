# Fits the cases that cox_cases.py sends on standard input, and writes glmnet's answers to the file named.
suppressMessages(library(glmnet))
request <- jsonlite::fromJSON(paste(readLines(file("stdin"), warn = FALSE), collapse = ""))
glmnet.control(fdev = 0, devmax = 1)
or <- function(value, default) if (is.null(value)) default else value

# Tuned and fitted on these rows. The linear predictor is of all rows, and centred on these.
tuned_fit <- function(case, rows) {
  time <- case$time[rows]
  y <- if (is.null(case$entry)) survival::Surv(time, case$y[rows]) else survival::Surv(case$entry[rows], time, case$y[rows])
  weights <- or(case$weight, rep(1, length(case$y)))[rows]
  cv <- cv.glmnet(case$x[rows, ], y, family = "cox", cox.ties = "breslow", weights = weights, lambda = case$lambdas,
                  alpha = or(case$l1_ratio, 0), lower.limits = if (isTRUE(case$positive)) 0 else -Inf,
                  foldid = request$folds[[as.character(length(rows))]], standardize = FALSE,
                  control = list(thresh = 1e-13, maxit = 1e6))
  beta <- as.numeric(coef(cv, s = "lambda.min"))
  eta <- as.numeric(case$x %*% beta)
  list(lambda = cv$lambda.min, deviances = cv$cvm, beta = beta, eta = eta - weighted.mean(eta[rows], weights))
}

answer <- function(case) {
  train <- seq_along(case$y)
  fit <- tuned_fit(case, train)
  held_out <- which(request$folds[[as.character(length(train))]] == 1)
  list(lambda = fit$lambda, deviances = fit$deviances, coefficients = head(fit$beta, request$n_coefficients),
       nonzero = sum(fit$beta != 0), test = fit$eta[-train],
       out_of_fold = tuned_fit(case, train[-held_out])$eta[head(held_out, 10)])
}

json <- sapply(lapply(request$cases, answer), jsonlite::toJSON, auto_unbox = TRUE, digits = I(7))
writeLines(sprintf('{"glmnet": "%s",\n"cases": {\n%s\n}}', packageVersion("glmnet"),
                   paste0('"', names(json), '": ', json, collapse = ",\n")), commandArgs(trailingOnly = TRUE)[1])
