"""Named ways to train a detector. Each is a module with a function `fit(task) -> Fitted`."""

from collections.abc import Callable
from importlib import import_module

from cps_train.recipes.task import Fitted, Task

RECIPES = {
    "auto": "cps_train.recipes.auto.recipe",
    "pso-svm": "cps_train.recipes.pso_svm",
    "focal-lgbm": "cps_train.recipes.focal_lgbm",
    "bdt-svm": "cps_train.recipes.bdt_svm",
}


def load_recipe(name: str) -> Callable[[Task], Fitted]:
    recipe: Callable[[Task], Fitted] = import_module(RECIPES[name]).fit
    return recipe
