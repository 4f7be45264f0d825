# Fits the cases that cases.py sends on standard input, and writes glmnet's answers to the file named.
suppressMessages(library(glmnet))
request <- jsonlite::fromJSON(paste(readLines(file("stdin"), warn = FALSE), collapse = ""))
glmnet.control(fdev = 0, devmax = 1)
# A ridge on more features than rows takes glmnet very long to reach the finer threshold.
precise <- function(x, alpha) list(thresh = if (alpha == 0 && ncol(x) > 500) 1e-11 else 1e-13, maxit = 1e6)
or <- function(value, default) if (is.null(value)) default else value

# The intercept and coefficients, with a column for each lambda.
solve_path <- function(x, y, family, alpha, lambdas, ...) {
  if (family == "gaussian") {  # glmnet divides y by its SD, which weakens the ridge part of the penalty by as much
    stretch <- alpha + (1 - alpha) * sqrt(mean((y - mean(y))^2))
    alpha <- alpha / stretch
    lambdas <- lambdas * stretch
  }
  fit <- glmnet(x, y, family = family, alpha = alpha, lambda = lambdas, standardize = FALSE, control = precise(x, alpha), ...)
  stopifnot(length(fit$lambda) == length(lambdas))
  as.matrix(coef(fit))
}

cross_validate <- function(x, y, family, alpha, lambdas, type.measure = "deviance", ...) {
  folds <- request$folds[[as.character(length(y))]]
  if (family != "gaussian" || alpha == 1) {
    return(cv.glmnet(x, y, family = family, alpha = alpha, lambda = lambdas, foldid = folds, standardize = FALSE,
                     type.measure = type.measure, control = precise(x, alpha), ...))
  }
  # That SD differs from fold to fold, so cv.glmnet cannot undo it.
  errors <- sapply(seq_len(max(folds)), function(k) {
    path <- solve_path(x[folds != k, ], y[folds != k], family, alpha, lambdas, ...)
    colMeans((y[folds == k] - cbind(1, x[folds == k, ]) %*% path)^2)
  })
  shares <- tabulate(folds) / length(y)
  curve <- drop(errors %*% shares)
  best <- which.min(curve)
  error <- sqrt(sum(shares * (errors[best, ] - curve[best])^2) / (max(folds) - 1))
  list(lambda.min = lambdas[best], lambda.1se = max(lambdas[curve <= curve[best] + error]))
}

tuned_fit <- function(x, y, case) {
  alpha <- or(case$l1_ratio, 0)
  weights <- or(case$weights, rep(1, ncol(x)))
  lowest <- if (isTRUE(case$positive)) 0 else -Inf
  if (isTRUE(case$adaptive)) {
    ridge <- tuned_fit(x, y, list(family = case$family, lambdas = 10^(seq(140, if (ncol(x) > nrow(x)) -20 else -60) / 25)))
    stopifnot(ridge$lambda > 10^(if (ncol(x) > nrow(x)) -0.75 else -2.35))
    if (case$family == "gaussian" && ncol(x) > 500) {
      # A coefficient near 1e-5 sets the scale of all the weights here, and glmnet's ridge is not that precise.
      z <- scale(x, scale = FALSE)
      ridge$beta[-1] <- crossprod(z, solve(tcrossprod(z) + length(y) * ridge$lambda * diag(length(y)), y - mean(y)))
    }
    weights <- weights / abs(ridge$beta[-1])
  }
  measure <- c(deviance = "deviance", auc = "auc", error = "class")[[or(case$metric, "deviance")]]
  if (isTRUE(case$relax)) {
    cv <- cross_validate(x, y, case$family, alpha, case$lambdas, type.measure = measure, relax = TRUE, gamma = 0)
    curve <- cv$relaxed$statlist[[1]]$cvm
    # glmnet blends 1e-5 of the penalised fit into a relaxed one, which breaks what would be ties.
    lambda <- case$lambdas[which(curve <= min(curve) * (1 + 1e-5))[1]]
    return(list(lambda = lambda, beta = as.numeric(coef(cv$glmnet.fit, s = lambda, gamma = 0))))
  }
  cv <- cross_validate(x, y, case$family, alpha, case$lambdas, type.measure = measure, penalty.factor = weights,
                       lower.limits = lowest)
  lambda <- if (identical(case$rule, "1se")) cv$lambda.1se else cv$lambda.min
  path <- solve_path(x, y, case$family, alpha, case$lambdas, penalty.factor = weights, lower.limits = lowest)
  list(lambda = lambda, beta = unname(path[, which.min(abs(case$lambdas - lambda))]))
}

means <- function(x, beta, family) get(family)()$linkinv(as.numeric(cbind(1, x) %*% beta))

answer <- function(case) {
  x <- request$features[[case$width]]
  train <- seq_along(case$y)
  fit <- tuned_fit(x[train, ], case$y, case)
  held_out <- which(request$folds[[as.character(length(train))]] == 1)
  inner <- tuned_fit(x[train[-held_out], ], case$y[-held_out], case)
  list(lambda = fit$lambda, intercept = fit$beta[1], coefficients = fit$beta[1 + seq_len(request$n_coefficients)],
       nonzero = sum(fit$beta[-1] != 0), test_link = as.numeric(cbind(1, x[-train, ]) %*% fit$beta),
       out_of_fold = means(x[head(held_out, 10), ], inner$beta, case$family))
}

net_answer <- function(net) {
  x <- request$features[[net$width]][seq_along(net$y), ]
  weights <- c(rep(1, ncol(x)), if (!is.null(net$covariate)) 0)
  x <- cbind(x, net$covariate)
  # glmnet scales weights to a mean of 1, counting the covariate's 0, and so its lambdas are smaller by their mean.
  paths <- lapply(net$l1_ratios, function(alpha) {
    # At exactly 0, glmnet starts the grid as if the covariate were not in the model.
    grid <- glmnet(x, net$y, "binomial", alpha = max(alpha, 1e-3), nlambda = net$n_lambdas, penalty.factor = weights,
                   lambda.min.ratio = net$lambda_min_ratio, standardize = FALSE, control = precise(x, alpha))$lambda
    cross_validate(x, net$y, "binomial", alpha, grid, penalty.factor = weights)
  })
  best <- which.min(sapply(paths, function(cv) min(cv$cvm)))
  beta <- as.numeric(coef(paths[[best]], s = "lambda.min"))
  list(lambdas = unlist(lapply(paths, `[[`, "lambda")) / mean(weights), deviances = unlist(lapply(paths, `[[`, "cvm")),
       l1_ratio = net$l1_ratios[best], lambda = paths[[best]]$lambda.min / mean(weights),
       fitted = means(x[1:20, ], beta, "binomial"), coefficients = beta[1 + seq_len(request$n_coefficients)])
}

as_lines <- function(answers) {
  json <- sapply(answers, jsonlite::toJSON, auto_unbox = TRUE, digits = I(7))
  paste0("{\n", paste0('"', names(answers), '": ', json, collapse = ",\n"), "\n}")
}
writeLines(sprintf('{"glmnet": "%s",\n"cases": %s,\n"nets": %s}', packageVersion("glmnet"),
                   as_lines(lapply(request$cases, answer)), as_lines(lapply(request$nets, net_answer))),
           commandArgs(trailingOnly = TRUE)[1])
