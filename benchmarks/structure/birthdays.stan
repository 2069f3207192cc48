// A trend on sines, a yearly season on harmonics, and weekday effects.
data {
  int<lower=1> n;
  matrix[n, 66] basis;
  vector[20] squared_frequency;
  real typical_length;
  vector[n] y;
}
parameters {
  real<lower=0> trend_lengthscale;
  real<lower=0> trend_amplitude;
  real<lower=0> season_lengthscale;
  real<lower=0> season_amplitude;
  real<lower=0> noise;
  vector[66] z;
}
model {
  real a = inv_square(season_lengthscale);
  vector[20] trend = trend_amplitude * sqrt(sqrt(2 * pi()) * trend_lengthscale)
                     * exp(-0.25 * square(trend_lengthscale) * squared_frequency);
  vector[20] season = season_amplitude
                      * exp(0.5 * (log(2) - a + to_vector(log_modified_bessel_first_kind(linspaced_int_array(20, 1, 20), a))));
  trend_lengthscale ~ lognormal(log(typical_length), 1);
  season_lengthscale ~ normal(0, 0.1);
  trend_amplitude ~ std_normal();
  season_amplitude ~ std_normal();
  noise ~ normal(0, 0.5);
  z ~ std_normal();
  y ~ normal_id_glm(basis, 0, append_row(append_row(trend, append_row(season, season)), ones_vector(6)) .* z, noise);
}
