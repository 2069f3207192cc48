// A whitened latent GP. One program serves every problem, so that it is built once.
data {
  int<lower=1> n;
  int<lower=1> d;
  int<lower=1> lengthscales;
  int<lower=1> outputs;
  int<lower=1, upper=4> likelihood;  // Poisson, Student-t, logistic, softmax
  array[n] vector[d] X;
  vector[n] y;
  array[n] int count;  // y again, where it is a count or a label from 0
  real jitter;
  real df;
  vector[2] lengthscale_prior;
  vector[2] amplitude_prior;
  vector[2] noise_prior;
}
parameters {
  array[lengthscales] real<lower=0> lengthscale;
  real<lower=0> amplitude;
  array[likelihood == 2] real<lower=0> noise;
  matrix[n, outputs] z;
}
transformed parameters {
  matrix[n, outputs] t;
  {
    matrix[n, n] K = lengthscales == 1 ? gp_exp_quad_cov(X, amplitude, lengthscale[1])
                                       : gp_exp_quad_cov(X, amplitude, lengthscale);
    for (i in 1 : n) {
      K[i, i] += jitter;
    }
    t = cholesky_decompose(K) * z;
  }
}
model {
  lengthscale ~ lognormal(lengthscale_prior[1], lengthscale_prior[2]);
  amplitude ~ lognormal(amplitude_prior[1], amplitude_prior[2]);
  noise ~ lognormal(noise_prior[1], noise_prior[2]);
  to_vector(z) ~ std_normal();
  if (likelihood == 1) {
    count ~ poisson_log(col(t, 1));
  } else if (likelihood == 2) {
    y ~ student_t(df, col(t, 1), noise[1]);
  } else if (likelihood == 3) {
    count ~ bernoulli_logit(col(t, 1));
  } else {
    for (i in 1 : n) {
      count[i] + 1 ~ categorical_logit(t[i]');
    }
  }
}
