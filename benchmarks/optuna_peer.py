"""Tunes on tables of true speeds with Optuna's TPE. It runs in an environment apart."""

import json
import math
import random
import sys

import optuna

_STARTS = 100
_WORDS = ("ctk", "fa")


def pick(seed: int, counts: dict[str, int], line: list[int], speeds: list, noise: float) -> list:
    """It begins at the line. A setting with no speed fails or gives garbage, and scores 0."""
    chance, sound = random.Random(seed), {tuple(point): speed for point, speed in speeds}

    def objective(trial: optuna.Trial) -> float:
        point = tuple(
            trial.suggest_categorical(flag, range(count))
            if flag in _WORDS
            else trial.suggest_int(flag, 0, count - 1)
            for flag, count in counts.items()
        )
        return sound.get(point, 0) * math.exp(chance.gauss(0, noise))

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    study.enqueue_trial(dict(zip(counts, line, strict=True)))
    study.optimize(objective, n_trials=_STARTS)
    return [study.best_params[flag] for flag in counts]


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print(json.dumps([pick(**landscape) for landscape in json.load(sys.stdin)]))
