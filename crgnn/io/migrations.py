"""Models and checkpoints of earlier formats in the current one. No other module knows them.

A step is a pure function from a file's tensors and JSON to those of a later format. It checks
nothing, since its result is validated like any file. Format 2 only added fields to format 1.
"""

from typing import Any

from torch import Tensor

Json = dict[str, Any]
Tensors = dict[str, Tensor]

# The only key of a JSON object that stands for a tensor, an array of ids or a table's encoder.
TENSOR, IDS, TABLE = "crgnn:tensor", "crgnn:ids", "crgnn:table"

# The values that settings had in the files that lack them.
_EARLY_SETTINGS: Json = {
    "components": 0, "own_features": 0, "own_smoothing": [1], "own_trust": [1], "own_weight": 1.0,
    "bfloat16": False, "mean": False, "batch_size": 0, "fanouts": [], "steps_per_epoch": None,
}  # fmt: skip
_WITHOUT_A_BLEND: Json = {
    "blended": False, "hop_weight": 0.0, "position_weight": 0.0, "role_weight": 0.0, "bins": None,
    "own_start": 0, "plain_columns": [], "plain_gains": [], "encoder_weight": 1.0,
}  # fmt: skip
_BLEND_BEFORE = {"hops": 2, "coarse_first": False}
_V1_SMOOTHING = [1] * 9  # It tells the preset v1, which was the default of version 0.1.
_V1_NOTICE = "this run began with the preset v1, and keeps those settings to its end"
_LEARNER_NAMES = {
    "weights.encoder.encoder.": "weights.encoder.module.",
    "weights.model.": "weights.objective.rule.",
}


def upgraded(kind: str, version: int, tensors: Tensors, stored: Json) -> tuple[Tensors, Json]:
    if version < 3:
        step = _model_2_to_3 if kind == "model" else _checkpoint_2_to_3
        tensors, stored = step(tensors, stored)
    return tensors, stored


def _model_2_to_3(tensors: Tensors, old: Json) -> tuple[Tensors, Json]:
    tensors, setup = _setup(tensors, old, "")
    is_v1 = setup["recipe"]["smoothing"] == _V1_SMOOTHING
    names_a_preset = "preset" in old["arguments"]  # A subclass may take no such argument.
    return tensors, setup | {
        **{name: old[name] for name in ("num_features", "own_encoder", "loss_curve")},
        "norm_curve": old.get("norm_curve", []),
        "arguments": old["arguments"] | ({"preset": "v1"} if is_v1 and names_a_preset else {}),
        "model_options": old["model_options"],
        "module": _group(tensors, "encoder."),
        "task_tensors": _group(tensors, "task."),
        "basis": _if_there(tensors, "smoothing.basis"),
        "schema": {"repeated": "max"},
    }


def _checkpoint_2_to_3(tensors: Tensors, old: Json) -> tuple[Tensors, Json]:
    tensors, setup = _setup(tensors, old, "inputs.")
    is_v1 = setup["recipe"]["smoothing"] == _V1_SMOOTHING
    position = dict(old["position"])
    position["examples"] = position.pop("seeds")
    return tensors, {
        # No run can ask for v1 any more, so the same command without a preset resumes it.
        "run": old["run"] | ({"preset": "default"} if is_v1 else {}),
        "notice": _V1_NOTICE * is_v1,
        "ml_was_default": True,
        "seed": old["seed"],
        "setup": setup | {"num_features": 0},  # A resumed run counts them again.
        "position": position,
        "round_start": _learner(tensors, "round."),
        "learner": _learner(tensors, "objective."),
        "step": _group(tensors, "step."),
    }


def _learner(tensors: Tensors, prefix: str) -> Json:
    def renamed(name: str) -> str:
        start = next(filter(name.startswith, _LEARNER_NAMES), "")
        return _LEARNER_NAMES.get(start, "") + name.removeprefix(start)

    return {renamed(name): tensor for name, tensor in _group(tensors, prefix).items()}


def _setup(tensors: Tensors, old: Json, prefix: str) -> tuple[Tensors, Json]:
    """The settings were one flat record."""
    settings = dict(old["settings"])
    if "bfloat16" not in settings:  # It is the newest setting of format 1.
        settings = _EARLY_SETTINGS | settings
    if settings.keys().isdisjoint(_WITHOUT_A_BLEND):
        settings |= _WITHOUT_A_BLEND
    if isinstance(hops := settings["smoothing"], int):  # It stood for z + Â^hops z.
        settings["smoothing"] = [1, *[0] * (hops - 1), 1] if hops else [1]
    plan = {name: settings.pop(name) for name in ("batch_size", "fanouts", "steps_per_epoch")}
    moved = ("own_start", "plain_columns", "plain_gains", "encoder_weight")
    postprocessing = {name: settings.pop(name) for name in moved}
    trust, own = settings.pop("own_trust"), settings["own_features"]
    own -= len(postprocessing["plain_columns"])
    postprocessing["own_homophilies"] = trust * own if len(trust) == 1 else trust
    postprocessing["own_weight"] = settings["own_weight"]
    tensors, features = _features(tensors, old.get("inputs", {}), prefix)
    return tensors, {
        "recipe": settings | {"hidden_edges": False, "balance": 1.0},
        "plan": plan,
        "features": features,
        "postprocessing": postprocessing,
    }


def _features(tensors: Tensors, old: Json, prefix: str) -> tuple[Tensors, Json]:
    new = {name: old.get(name) for name in ("directed", "weighted", "fingerprint")}
    new |= _column_rules(old, prefix)
    new |= dict.fromkeys(("concatenation", "positions", "flattening", "rows"))
    new["layout"] = None
    new["structural"] = _if_there(tensors, f"{prefix}structural")
    if "relations" in old:
        types = {
            own["name"]: _column_rules(own, f"{prefix}types.{at}.") | {"gain": own["gain"]}
            for at, own in enumerate(old["types"])
        }
        new["flattening"] = {"relations": {"rules": old["relations"]}, "types": types}
    if "blend" in old:
        blend = dict(old["blend"])
        if blend.keys().isdisjoint(_BLEND_BEFORE):
            blend |= _BLEND_BEFORE
        blend["weights"] = blend.pop("shares") | {"free": 0.0}
        new["concatenation"] = blend | _references(f"{prefix}blend.", "per_component", "context")
    if f"{prefix}positions.rows" in tensors:
        tensors = dict(tensors)
        new["positions"] = _references(f"{prefix}positions.", "rows", "anchors", "guide") | {
            "ids": {IDS: f"{prefix}positions.ids"},
            "edge_cosine": tensors.pop(f"{prefix}positions.likeness").tolist(),
            "are_partial": False,
            "free_width": 0,
        }
    return tensors, new


def _column_rules(old: Json, prefix: str) -> Json:
    """The table's encoder and the principal components, of a graph or of one type."""
    table, components = old.get("preparation"), None
    if (are_counts := old.get("components_of_counts")) is not None:
        components = _references(f"{prefix}components.", "bounds", "weights", "basis", "offset")
        components |= {"are_counts": are_counts, "measurements": None}
        if "bins" in old:
            measured = _references(f"{prefix}measured.", "columns", "rules")
            components["measurements"] = measured | {"bins": old["bins"]}
    return {"table_encoder": table and {TABLE: table}, "components": components}


def _references(prefix: str, *names: str) -> Json:
    return {name: {TENSOR: prefix + name} for name in names}


def _group(tensors: Tensors, prefix: str) -> Json:
    return _references(prefix, *(n.removeprefix(prefix) for n in tensors if n.startswith(prefix)))


def _if_there(tensors: Tensors, name: str) -> Json | None:
    return {TENSOR: name} if name in tensors else None
