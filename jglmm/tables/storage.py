"""A model as one JSON file, which docs/files.md describes. Loading it runs no code."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from jglmm import __version__, families
from jglmm.families import Family
from jglmm.mixed import Fit
from jglmm.tables.design import Design, variable_from_json, variable_to_json
from jglmm.tables.errors import InputError
from jglmm.tables.model import Model
from jglmm.tables.predicting import own_recipe
from jglmm.tables.problem import Recipe

FORMAT, VERSION = "jglmm-model", 1
_AS_THEY_ARE = (
    "formula", "method", "selected_fixed", "selected_random", "subjects", "n_rows", "n_dropped",
    "n_parameters", "was_selected",
)  # fmt: skip


def save(model: Model, path: str | os.PathLike[str]) -> None:
    recipe = own_recipe(model)
    content = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": f"jglmm {__version__}",
        "family": model.family,
        "link": model.link,
        "built_in": _built_in(model.family, model.link) is model.law,
        **{name: getattr(model, name) for name in _AS_THEY_ARE},
        "fixed": recipe.fixed.to_json(),
        "random": recipe.random.to_json(),
        "offsets": [variable_to_json(variable) for variable in recipe.offsets],
        "offset_state": recipe.offset_state,
        "group": recipe.group,
        "arrays": {name: _to_json(array) for name, array in model.arrays._asdict().items()},
        "effect_slopes": _to_json(model.effect_slopes),
        "diagnostics": model.diagnostics,
    }
    Path(path).write_text(json.dumps(content, allow_nan=False), encoding="utf-8")


def load(path: str | os.PathLike[str], family: Family | None = None) -> Model:
    """Read a model that `Model.save` wrote. A family of your own must be given again."""
    try:
        content = json.loads(Path(path).read_bytes())
        if content["format"] != FORMAT:
            raise ValueError("it is of another format")
        if content["version"] != VERSION:
            raise InputError(
                f"{str(path)!r} is in version {content['version']} of the format, and this jglmm "
                f"reads version {VERSION}; load it with {content['written_by']}"
            )
        return _model(content, family)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{str(path)!r} is not a saved jglmm model ({error!r:.80})") from error


def _model(content: dict[str, Any], family: Family | None) -> Model:
    name, link = content["family"], content["link"]
    law = _built_in(name, link) if content["built_in"] else family
    if law is None or (law.name, law.link.name) != (name, link):
        raise InputError(f"the model has its own family {name!r}; give it to load() as family=")
    recipe = Recipe(
        fixed=Design.from_json(content["fixed"]),
        random=Design.from_json(content["random"]),
        offsets=tuple(map(variable_from_json, content["offsets"])),
        offset_state=content["offset_state"],
        group=tuple(content["group"]),
    )
    arrays = Fit(**{name: _from_json(array) for name, array in content["arrays"].items()})
    fields = {name: content[name] for name in _AS_THEY_ARE}
    fields["subjects"] = tuple(fields["subjects"])
    model = Model(law=law, recipe=recipe, arrays=arrays, **fields)
    model.effect_slopes = _from_json(content["effect_slopes"])
    model.diagnostics = content["diagnostics"]
    n, q, p = model.effect_slopes.shape
    sizes = len(model.subjects), len(model.selected_random), len(model.selected_fixed)
    if not (n, q, p) == sizes == (*arrays.effects.shape, len(arrays.beta)):
        raise ValueError("its arrays do not match its names")
    return model


def _built_in(name: str, link: str) -> Family | None:
    try:
        if name == "beta_binomial":
            return families.overdispersed(families.get("binomial", link), True)
        family = families.get(name.removeprefix("quasi_"), link)
    except ValueError:
        return None
    return families.quasi(family) if name.startswith("quasi_") else family


def _to_json(array: np.ndarray | None) -> dict[str, Any] | None:
    if array is None:
        return None
    values = [value if np.isfinite(value) else None for value in array.ravel().tolist()]
    return {"shape": array.shape, "type": array.dtype.kind, "values": values}


def _from_json(spec: dict[str, Any] | None) -> Any:
    if spec is None:
        return None
    kind = {"f": np.float64, "i": np.int32, "b": np.bool_}[spec["type"]]
    return np.array(spec["values"], kind).reshape(spec["shape"])
