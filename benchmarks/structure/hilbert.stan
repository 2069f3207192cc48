// A whitened GP on a Hilbert basis, as brms writes gp(x, k =), with the matrix product inside a GLM where Stan has one.
data {
  int<lower=1> n;
  int<lower=1> d;
  int<lower=1> r;
  int<lower=1, upper=3> likelihood;  // Poisson, Student-t, logistic
  matrix[n, r] basis;
  vector[r] squared_frequency;
  vector[n] y;
  array[n] int count;
}
parameters {
  real<lower=0> lengthscale;
  real<lower=0> amplitude;
  array[likelihood == 2] real<lower=0> noise;
  vector[r] z;
}
transformed parameters {
  vector[r] weights = amplitude * (sqrt(2 * pi()) * lengthscale) ^ (d / 2.0)
                      * exp(-0.25 * square(lengthscale) * squared_frequency) .* z;
}
model {
  lengthscale ~ lognormal(0.5 * log(d), 1);
  amplitude ~ lognormal(0, 1);
  noise ~ lognormal(-1, 1);
  z ~ std_normal();
  if (likelihood == 1) {
    count ~ poisson_log_glm(basis, 0, weights);
  } else if (likelihood == 2) {
    y ~ student_t(4, basis * weights, noise[1]);
  } else {
    count ~ bernoulli_logit_glm(basis, 0, weights);
  }
}
