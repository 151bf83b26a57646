# Time an R package's tuned selection, for benchmark_peers.py.
#
#     Rscript benchmark_peers.R PEER FAMILY Q FILE...
#
# Each file has the columns id, y, x1, ..., xp. Column 0 is the intercept, and columns below Q are
# candidates for random effects. Prints "ready", then for each file "CPU seconds;fixed;random" with the
# selected columns (a further pair for each further pick), or "failed". Loading the package and
# reading the file are not timed.

# Adaptive lasso with squared inverse weights from the unpenalised fit, over 25 warm-started
# levels, with a pick by each hybrid criterion. With more columns than rows, a lasso screens first.
with_rpql <- function(x, y, id, family, q) {
  law <- switch(family, binomial = binomial(), poisson = poisson(), gamma = Gamma("log"))
  z <- list(id = cbind(1, x)[, seq_len(q), drop = FALSE])
  kept <- seq_len(ncol(x))
  if (ncol(x) >= nrow(x)) {
    lasso <- glmnet::glmnet(x, y, family = family, dfmax = 30)$beta
    kept <- which(lasso[, ncol(lasso)] != 0)
  }
  columns <- cbind(one = 1, x[, kept])
  at <- function(...) rpql::rpql(y, columns, z, list(id = id), family = law, ...)
  start <- list( # quicker than rpql's own start, which calls glmer for counts
    fixef = glm.fit(columns, y, family = law)$coefficients,
    ranef = list(id = matrix(0.01, max(id), q)),
    ran.cov = list(id = diag(q))
  )
  fit <- at(lambda = 0, start = start)
  weights <- list(fixed = fit$fixef^-2, ran = list(id = diag(fit$ran.cov$id)^-2))
  path <- list()
  for (level in 10^seq(-6, 0, length.out = 25)) {
    fit <- at(lambda = level, pen.type = "adl", pen.weights = weights, start = fit)
    path <- c(path, list(fit))
  }
  best <- path[apply(sapply(path, function(fit) fit$ics[5:7]), 1, which.min)]
  do.call(c, lapply(best, function(fit) list(c(0, kept)[fit$nonzero.fixef], fit$nonzero.ranef$id - 1)))
}

# Cross-validation over five levels that suit these problems. The default path is much slower.
with_glmmsel <- function(x, y, id, family, q) {
  levels <- exp(seq(log(100), log(20), length.out = 5))
  tuned <- glmmsel::cv.glmmsel(x, y, id, family, lambda = levels, eps = 1e-3)
  best <- which.min(tuned$cv.mean)
  fit <- tuned$fit
  list(c(0, which(fit$beta[, best] != 0)), which(c(fit$gamma0[best], fit$gamma[, best]) != 0) - 1)
}

arguments <- commandArgs(trailingOnly = TRUE)
peer <- arguments[1]
suppressMessages(library(peer, character.only = TRUE))
set.seed(1)
for (file in arguments[-(1:3)]) {
  table <- read.csv(file)
  x <- as.matrix(table[-(1:2)])
  if (ncol(x) >= nrow(x)) suppressMessages(loadNamespace("glmnet"))
  cat("ready\n")
  started <- sum(proc.time()[1:2])
  sets <- try(get(paste0("with_", peer))(x, table$y, table$id + 1L, arguments[2], as.integer(arguments[3])))
  seconds <- sum(proc.time()[1:2]) - started
  if (inherits(sets, "try-error")) {
    cat("failed\n")
  } else {
    cat(paste(c(seconds, sapply(sets, paste, collapse = " ")), collapse = ";"), "\n", sep = "")
  }
}
