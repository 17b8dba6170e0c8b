"""Maps a model over a Ray Dataset, with one compiled program for each actor."""

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any, Unpack

import numpy as np
import ray.data
from numpy.typing import NDArray

from rlx._native import Model, load
from rlx.records import Options, Port

Batch = dict[str, NDArray[Any]]


def map_model(
    dataset: ray.data.Dataset,
    source: str | os.PathLike[str] | bytes,
    /,
    *,
    batch_size: int | None = None,
    actors: int = 1,
    constants: Mapping[str, Any] | None = None,
    keep_columns: bool = True,
    num_cpus: float = 1,
    num_gpus: float = 0,
    **options: Unpack[Options],
) -> ray.data.Dataset:
    """A dataset with a column for each output of the model in `source`, as `rlx.load` takes it.

    Each input is the column of its name, or else one of `constants`, which stay on each actor's device.
    Rows lie along the first axis of those columns and of every output, and must not affect each other.
    `batch_size` is needed unless the model fixes it. Each actor gets `num_cpus` and `num_gpus` from
    Ray, and runs on as many threads unless `threads` is given.
    """
    # The driver checks the model, but need not have the actors' device.
    model = load(source, ops=options.get("ops"))
    constants = dict(constants or {})
    if unknown := constants.keys() - model.inputs.keys():
        raise ValueError(f"the model has no input named {sorted(unknown)}; it has {list(model.inputs)}")
    ports = {name: port for name, port in model.inputs.items() if name not in constants}
    rows = _batch_size({name: port for name, port in ports.items() if not port.has_default}, batch_size)
    if options.get("threads") is None:
        options["threads"] = max(int(num_cpus), 1)
    # As in a pickle: the model's bytes, or its path if it has external data.
    portable = model.__reduce__()[1][0]
    return dataset.map_batches(
        _Predictor,
        fn_constructor_args=(functools.partial(load, portable, **options), rows, constants, keep_columns),
        compute=ray.data.ActorPoolStrategy(size=actors),
        batch_size=rows,
        batch_format="numpy",
        num_cpus=num_cpus,
        num_gpus=num_gpus,
    )


def _batch_size(ports: dict[str, Port], given: int | None) -> int:
    if scalars := [name for name, port in ports.items() if port.shape == ()]:
        raise ValueError(f"the inputs {scalars} have no axis for rows\n  help: give them in `constants`")
    firsts = {name: port.shape[0] for name, port in ports.items() if port.shape}
    sizes = {name: size for name, size in {**firsts, "batch_size": given}.items() if isinstance(size, int)}
    if not sizes:
        raise ValueError("the model leaves the size of a batch open\n  help: give `batch_size`")
    if len(set(sizes.values())) > 1 or min(sizes.values()) < 1:
        raise ValueError(
            f"expected one size of batch, from 1 up, found {sizes}\n"
            "  help: an input that has no rows belongs in `constants`"
        )
    return min(sizes.values())


class _Predictor:
    """What lives in an actor. A short batch is filled up, so that no other program is compiled."""

    def __init__(self, make: Callable[[], Model], rows: int, constants: dict[str, Any], keep: bool) -> None:
        self._model, self._rows, self._keep = make(), rows, keep
        self._ports = {name: port for name, port in self._model.inputs.items() if name not in constants}
        self._constants = {name: self._model.upload(value) for name, value in constants.items()}

    def __call__(self, batch: Batch) -> Batch:
        columns = [name for name, port in self._ports.items() if name in batch or not port.has_default]
        if missing := [name for name in columns if name not in batch]:
            raise ValueError(f"the model needs the columns {missing}; the dataset has {list(batch)}")
        count = len(next(iter(batch.values())))
        # The last row is repeated, since zeros may be no valid input.
        rows = slice(None) if count == self._rows else np.minimum(np.arange(self._rows), count - 1)
        outputs = self._model({**self._constants, **{name: batch[name][rows] for name in columns}})
        for name, output in outputs.items():
            if output.shape[:1] != (self._rows,):
                raise ValueError(f"output {name!r}: expected {self._rows} rows, found shape {output.shape}")
        return {**(batch if self._keep else {}), **{name: output[:count] for name, output in outputs.items()}}
