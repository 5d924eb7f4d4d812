"""The tasks of training from scratch."""

from tokengraft.scratch import stages as build
from tokengraft.scratch.recipe_file import recipe_for
from tokengraft.tasks.caching import cached, uncached

read_recipe = uncached(recipe_for, "read recipe")
filter_text = cached(build.filter_text, "filter")
train_by_recipe = cached(build.train_by_recipe, "train", version=2)
evaluate_built = cached(build.evaluate_built, "evaluate")
