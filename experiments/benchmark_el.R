# The R side of benchmark_el.py. Prints "package work seconds value" for each peer that is installed.
# Arguments: a CSV file with y, x1 and x2; the seconds to spend on each timing; whether to time intervals.
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1])
budget <- as.numeric(arguments[2])
x <- cbind(1, data$x1, data$x2)
rows <- x * drop(data$y - x %*% c(1, 1, 1))
skewed <- function(theta, y) cbind(y - theta[1], (y - theta[1])^2 - theta[2], (y - theta[1])^3)

report <- function(package, work, run) {
  times <- c()
  while (sum(times) < budget && length(times) < 200) {
    began <- Sys.time()
    value <- suppressWarnings(run())
    times <- c(times, as.numeric(Sys.time() - began, units = "secs"))
  }
  cat(package, work, median(times), format(value, digits = 12), "\n")
}

if (requireNamespace("melt", quietly = TRUE)) {
  control <- melt::el_control()
  report("melt", "solve", function() melt::el_eval(rows, control = control)$statistic)
  report("melt", "fit", function() melt::coef(melt::el_lm(y ~ x1 + x2, data, control = control))[2])
  if (arguments[3] == "True") {
    fit <- melt::el_lm(y ~ x1 + x2, data, control = control)
    report("melt", "interval", function() melt::confint(fit, parm = 2, control = control)[2])
  }
}

if (requireNamespace("gmm", quietly = TRUE)) {
  report("gmm", "solve", function() {
    lambda <- gmm::getLamb(rows, type = "EL", method = "Wu", l0 = c(0, 0, 0))$lambda
    2 * sum(log(1 - rows %*% lambda))
  })
  regression <- function() gmm::gel(y ~ x1 + x2, ~ x1 + x2, data = data, optlam = "Wu")
  report("gmm", "fit", function() coef(regression())[2])
  report("gmm", "overidentified", function() {
    coef(gmm::gel(skewed, data$y, c(mean(data$y), var(data$y)), optlam = "Wu"))[1]
  })
  if (arguments[3] == "True") {
    fit <- regression()
    report("gmm", "interval", function() confint(fit, parm = 2, type = "invLR")$test[2])
  }
}
