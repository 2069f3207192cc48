"""The commands and their flags. The work is in `actions`, which is imported only to do it."""

import os
from collections.abc import Callable
from typing import Any

import click

from bayesgp import __version__

SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)
DATE_ORDER = click.Choice(["day-first", "month-first", "year-first"], False)
MODELS = (
    "gaussian, student_t, laplacian, huber, heteroscedastic, probit, logistic, label_noise, discriminant, softmax, "
    "ordinal, poisson, negative_binomial, zero_inflated_poisson, zero_inflated_negative_binomial, binomial, "
    "beta_binomial, beta, ordered_beta, gamma, lognormal, weibull, loglogistic, cox, tweedie, hurdle_gamma, "
    "hurdle_lognormal, hurdle_negative_binomial or quantile"
)
KERNELS = (
    "rbf, matern32, matern52, laplacian, rational_quadratic, periodic, spherical, spline, linear, polynomial, constant "
    "or white, or sums and products such as rbf+linear"
)


class Command(click.Command):
    """Lets a flag that may be repeated take several values at once: `--drop a b` is `--drop a --drop b`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = {name: each for each in self.params if isinstance(each, click.Option) for name in each.opts}
        spread: list[str] = []
        repeated, awaited, has_file = None, 0, False
        for word in args:
            flag = word.partition("=")[0]
            if awaited:
                awaited -= 1
            elif word.startswith("--"):
                awaited = options[word].nargs if word in options and not options[word].is_flag else 0
                repeated = flag if flag in options and options[flag].multiple else None
            elif repeated and word != "-h" and (has_file or not os.path.isfile(word)):
                spread.append(repeated)
            else:
                repeated, has_file = None, True
            spread.append(word)
        return super().parse_args(ctx, spread)


def _all(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def apply(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


_training = _all(
    click.argument("data"),
    click.option("--target", metavar="COLUMN", help="The column to predict from all the others."),
    click.option("--formula", metavar="TEXT", help="In place of --target: such as 'y ~ x + gp(day) + (1 | subject)'."),
    click.option("--graph", metavar="FILE", help="For car() in a formula: two columns of neighbouring levels."),
    click.option("--group", metavar="COLUMN", help="Subjects or groups: each gets terms, and is held out whole."),
    click.option("--time", metavar="COLUMN", help="The time: a report then scores later rows from earlier ones."),
    click.option("--drop", multiple=True, metavar="COLUMN...", help="Columns to leave out."),
    click.option("--categorical", multiple=True, metavar="COLUMN...", help="Columns whose numbers are category codes."),
    click.option("--levels", multiple=True, metavar="LABEL...", help="The order of a text target, for ordinal."),
)
_modelling = _all(
    click.option("--ard", is_flag=True, help="Give each input a length-scale of its own."),
    click.option("--approx", metavar="NAME[:SIZE]", help="Force nystrom:500, hilbert, vecchia:20 or dense."),
    click.option("--exposure", metavar="COLUMN", help="For counts: each row's time or size at risk."),
    click.option("--trials", metavar="COLUMN|N", help="For successes: each row's number of trials."),
    click.option("--error", metavar="COLUMN", help="Each row's known standard error."),
    click.option("--event", metavar="COLUMN", help="For survival: 1 where y was seen, 0 where it is censored."),
    click.option("--censored", metavar="COLUMN", help="Each row's censoring: none, left, right or interval."),
    click.option("--upper", metavar="COLUMN", help="Where each interval ends. It starts at y; inf is open."),
    click.option("--entry", metavar="COLUMN", help="For survival: when each row came under observation."),
    click.option("--weights", metavar="COLUMN", help="How many times each row counts."),
    click.option("--limits", nargs=2, metavar="LOW HIGH", help="Detection limits. Either may be none."),
    click.option("--level", type=SHARE, metavar="SHARE", help="For --model quantile: which quantile."),
    click.option("--noise", metavar="TEXT", help="For heteroscedastic: the noise's formula, such as '~ gp(x)'."),
    click.option("--zero", metavar="TEXT", help="For zero-inflated and hurdle models: the zeros' formula."),
    click.option("--chains", type=click.IntRange(1), metavar="N", help="Chains of the sampler."),
    click.option("--warmup", type=click.IntRange(0), metavar="N", help="Tuning draws in each chain."),
    click.option("--draws", type=click.IntRange(1), metavar="N", help="Draws kept in each chain."),
    click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="The same seed, the same result."),
)
_reading = _all(
    click.option("--encoding", metavar="NAME", help="Of a text file, such as cp1252. UTF-8 if left out."),
    click.option("--separator", metavar="CHARACTER", help="Between cells: one character, tab or space."),
    click.option("--decimal", metavar=".|,", help="The decimal mark."),
    click.option("--dates", type=DATE_ORDER, help="How to read 01/02/24."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook."),
    click.option("--header-row", type=click.IntRange(1), metavar="N", help="The row of column names, from 1."),
    click.option("--fold-case", is_flag=True, help="Read yes and Yes as one category."),
    click.option("--not-missing", multiple=True, metavar="WORD...", help="Categories that look missing, such as NA."),
    click.option("--drop-missing", is_flag=True, help="Leave out rows with missing cells, and count them."),
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
def bayesgp() -> None:
    """Gaussian-process models of a table in a CSV, TSV, xlsx or Parquet file.

    \b
    bayesgp report crabs.csv --target sex --drop index
    bayesgp fit crabs.csv --target sex --drop index --out fit.nc
    bayesgp fit sleepstudy.csv --formula 'Reaction ~ Days + (1 + Days | Subject)' --out fit.nc
    bayesgp predict fit.nc new.csv --out predictions.csv
    """


@bayesgp.command(cls=Command, short_help="Set MAP and Laplace beside the whole posterior, in one HTML page.")
@_training
@click.option("--model", multiple=True, metavar="NAME...", help=f"Noise models to weigh: {MODELS}.")
@click.option("--kernel", multiple=True, metavar="NAME...", help=f"Kernels to weigh: {KERNELS}.")
@click.option("--keep", multiple=True, metavar="COLUMN...", help="Columns to hold in the model, such as a treatment.")
@click.option("--test", metavar="FILE", help="Rows to judge the fits on, in place of cross-validation.")
@click.option("--holdout", type=SHARE, metavar="SHARE", help="A share of DATA to hold out, in place of that.")
@click.option("--threshold", type=SHARE, metavar="P", help="Decide for the second of two classes above this chance.")
@click.option("--out", default="report.html", show_default=True, metavar="PAGE.html", help="The page.")
@click.option("--json", metavar="FILE", help="Also write the figures as JSON.")
@_modelling
@_reading
def report(**flags: Any) -> None:
    """Find a model for DATA, fit it by MAP, Laplace and NUTS, and say whether the cheap answer will do."""
    from bayesgp.cli import actions

    actions.report(flags)


@bayesgp.command(cls=Command, short_help="Fit one model and save it.")
@_training
@click.option("--out", required=True, metavar="FIT.nc", help="The saved fit, which ArviZ opens too.")
@click.option("--model", metavar="NAME", help=f"{MODELS}. Chosen from the target if left out.")
@click.option("--kernel", default="rbf", show_default=True, metavar="NAME", help=f"{KERNELS}.")
@click.option(
    "--method",
    default="nuts",
    metavar="NAME",
    help="nuts (the default), gibbs, smc, exact, map, laplace, ep or variational.",
)
@click.option(
    "--hyper", type=click.Choice(["map", "ml", "integrate"], False), help="For a method that does not sample."
)
@_modelling
@_reading
def fit(**flags: Any) -> None:
    """Fit one model to all rows of DATA, and save it for `bayesgp predict` or `bayesgp.load`."""
    from bayesgp.cli import actions

    actions.fit(flags)


@bayesgp.command(cls=Command, short_help="Predict new rows from a saved fit.")
@click.argument("fit", metavar="FIT.nc")
@click.argument("data")
@click.option("--out", required=True, metavar="PREDICTIONS.csv", help="One row for each row of DATA.")
@click.option("--interval", type=SHARE, metavar="SHARE", help="What the interval of a number holds. 0.9 if left out.")
@click.option("--threshold", type=SHARE, metavar="P", help="Decide for the second of two classes above this chance.")
@click.option("--back-transform", is_flag=True, help="For log(y) ~ or sqrt(y) ~: predict y itself.")
@click.option("--terms", is_flag=True, help="Add the mean and sd of each term's share of t.")
@click.option("--without", multiple=True, metavar="COLUMN...", help="Leave out the terms grouped by these columns.")
@_reading
def predict(**flags: Any) -> None:
    """Predict the rows of DATA, whose columns are matched to those of the fit by name."""
    from bayesgp.cli import actions

    actions.predict(flags)
