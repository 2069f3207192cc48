# Rscript gam.R TRAIN.csv TEST.csv KIND OUT.csv: the held-out log score of each row, under a smooth for each input.
suppressMessages(library(mgcv))
arguments <- commandArgs(TRUE)
train <- read.csv(arguments[1])
both <- type.convert(rbind(train, read.csv(arguments[2])), as.is = FALSE)
test <- both[-seq_len(nrow(train)), ]
train <- both[seq_len(nrow(train)), ]
inputs <- setdiff(names(train), "y")
most <- max(3, min(if (length(inputs) == 1) 20 else 10, nrow(train) %/% (3 * length(inputs))))

term <- function(name) {
  distinct <- length(unique(train[[name]]))
  if (is.factor(train[[name]])) return(if (distinct > 12) sprintf("s(%s, bs = 're')", name) else name)
  if (distinct < 5) name else sprintf("s(%s, k = %d, bs = 'ts')", name, min(most, distinct - 1))
}
model <- reformulate(sapply(inputs, term), "y")
fit <- function(data, family) gam(model, family, data, method = "REML", optimizer = "efs")

if (arguments[3] == "real") {
  found <- fit(train, gaussian())
  mean <- predict(found, test, se.fit = TRUE)
  score <- dnorm(test$y, mean$fit, sqrt(found$sig2 + mean$se.fit^2), log = TRUE)
} else if (arguments[3] == "count") {
  found <- gam(model, nb(), train, method = "REML")
  score <- dnbinom(test$y, found$family$getTheta(TRUE), mu = predict(found, test, type = "response"), log = TRUE)
} else {
  # Each class against the rest, with the probit approximation to the average over the fit's uncertainty.
  chance <- function(class) {
    odds <- predict(fit(transform(train, y = y == class), binomial()), test, se.fit = TRUE)
    plogis(odds$fit / sqrt(1 + pi * odds$se.fit^2 / 8))
  }
  classes <- levels(train$y)
  chances <- if (length(classes) == 2) outer(chance(classes[2]), c(-1, 1)) + rep(1:0, each = nrow(test)) else sapply(classes, chance)
  score <- log(chances[cbind(seq_len(nrow(test)), as.integer(test$y))] / rowSums(chances))
}
write.csv(data.frame(score = as.vector(score)), arguments[4], row.names = FALSE)
