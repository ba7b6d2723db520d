# Fits y ~ x1 + x2 | firm + year whenever a line comes in, and prints the two slopes.
# Arguments: a file of doubles, column by column; the number of rows; the loss.
# A line holds the tolerance, the threads, and the replicate (0 for the fit with clustered errors).
library(fixest)
setFixest_notes(FALSE)
arguments <- commandArgs(TRUE)
values <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
values <- matrix(values, as.integer(arguments[2]))
panel <- data.frame(
  y = values[, 1], x1 = values[, 2], x2 = values[, 3],
  firm = as.integer(values[, 4]), year = as.integer(values[, 5]), eta = values[, 6]
)
weights <- values[, -(1:6), drop = FALSE]
model <- y ~ x1 + x2 | firm + year
input <- file("stdin", "r")
cat("ready\n")
flush(stdout())

while (length(line <- readLines(input, 1))) {
  request <- as.numeric(strsplit(line, " ")[[1]])
  # fixest refuses a smaller fixef.tol.
  options <- list(fixef.tol = max(request[1], 1e-11), nthreads = request[2])
  if (request[3] == 0) {
    rows <- panel
    options <- c(options, list(vcov = ~firm, lean = TRUE))
  } else {
    drawn <- weights[, request[3]] > 0
    rows <- list2DF(lapply(panel, function(column) column[drawn]))
    rows$weight <- weights[drawn, request[3]]
    options <- c(options, list(weights = ~weight, only.coef = TRUE))
  }
  if (arguments[3] == "poisson") {
    options$glm.tol <- request[1]
    if (request[3] > 0) options$etastart <- rows$eta
  }
  fitter <- if (arguments[3] == "poisson") fepois else feols
  fit <- do.call(fitter, c(list(model, quote(rows)), options))
  cat(sprintf("%.17g", if (is.numeric(fit)) fit else coef(fit)), "\n")
  flush(stdout())
}
