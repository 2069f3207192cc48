# Writes table.csv, and R's model matrix for each formula to matrices.json. Run `Rscript record.R` in this folder.
set.seed(1)
d <- expand.grid(f = c("a", "b", "c"), g = c("u", "v"), l = c(FALSE, TRUE), replicate = 1:3, stringsAsFactors = FALSE)
n <- nrow(d)
d$x <- sample(9, n, replace = TRUE)
d$z <- sample(-4:9, n, replace = TRUE)
d$w <- sample(2:20, n, replace = TRUE)
d$m <- runif(n) < 0.5
d$line <- paste0(d$f, d$replicate)  # its own labels within each level of f
d$h <- ifelse(d$f == "a" | d$l, "p", "q")  # no row has f = a with h = q
d$y <- round(rnorm(n), 2)
write.csv(d, "table.csv", row.names = FALSE)

formulas <- c(
  "x + f", "0 + f", "0 + f + g", "0 + x + f", "f * g", "f:g", "0 + f:g", "f / g", "f + f:g", "g + f:g", "f * g * l",
  "f * g - f", "x * f", "x:f", "0 + x:f", "f / x", "x + x:f", "0 + f / x", "x * z", "x:z", "x * z * f", "x:z:f",
  "x * f * g", "f / (x + z)", "(f + g) / x", "(f + g):x", "f / g / x", "x:f + x:g", "f:g + f:l", "x:f:g + x:f",
  "(x + z):(x + z)", "(x + f):(x + f)", "(x + z + f) * (x + z + f)", "x:(x + z)", "l", "0 + l", "l / x", "x:l", "x * l",
  "l:m", "0 + l:m", "l * m", "0 + l + m", "0 + x + x:l", "f:l", "f / line", "f + line", "f * h", "f:h", "x * f * h",
  "factor(replicate) * g", "log(w) * f", "sqrt(w):l"
)
entries <- sapply(formulas, function(text) {
  X <- model.matrix(as.formula(paste("~", text)), d)
  columns <- apply(X, 2, function(column) paste0("[", paste(signif(column, 12), collapse = ","), "]"))
  sprintf('"%s": [%s]', text, paste(columns, collapse = ","))
})
writeLines(c("{", paste(entries, collapse = ",\n"), "}"), "matrices.json")
