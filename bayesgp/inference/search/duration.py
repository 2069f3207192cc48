"""How long a search over θ will take, from a count of its multiplications."""

from bayesgp.program import Program

RATE = 4e10  # multiplications a second, in the large products of one core


def factorisation_seconds(program: Program) -> float:
    """For one factorisation under sites that link all outputs."""
    return program.work * program.shape[1] ** 2 / RATE


def search_seconds(program: Program) -> float:
    """A search takes some evaluations for each hyperparameter, and each of those takes a few factorisations."""
    evaluations = 10 + (3 if program.representation.stays_on_host else 8) * program.size
    return evaluations * (2 if program.likelihood.conjugate else 5) * factorisation_seconds(program)


def cheaper_model(program: Program) -> str:
    """What would make any method quicker."""
    if program.representation.stays_on_host:
        return "Fewer rows, or fewer levels of a grouping, would be quicker."
    if program.shape[1] > 2:
        return "Fewer classes, or a low rank such as approx=bg.Nystrom(20), would be quicker."
    return f"A low rank, such as approx=bg.Nystrom({min(200, program.width // 4)}), would be quicker."
