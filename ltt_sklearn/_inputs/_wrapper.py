"""Wrapping a user's model: prefit and split modes, training, cloning, tags and metadata."""

import copy
import numbers
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.model_selection import GroupShuffleSplit, ShuffleSplit
from sklearn.pipeline import Pipeline
from sklearn.utils import ClassifierTags, Tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping
from sklearn.utils.validation import check_is_fitted

from ltt_sklearn._inputs._labels import (
    NO_LABELS,
    check_label_columns,
    distinct_labels,
    encode_groups,
    encode_labels,
)
from ltt_sklearn._inputs._lists import for_user
from ltt_sklearn._inputs._outputs import (
    METHODS,
    as_model,
    is_precomputed,
    model_classes,
    model_tags,
    private_copy,
)
from ltt_sklearn._inputs._reader import Inputs, read_inputs
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import (
    check_rows,
    count_rows,
    take_rows,
)
from ltt_sklearn._utils._random import Seed, make_seed
from ltt_sklearn._utils._validation import check_share, warn_user

_Self = TypeVar("_Self", bound="ModelWrapper")


def is_prefit(cv: Any) -> bool:
    """Tell whether the ``cv`` setting leaves the model as it is."""
    return isinstance(cv, str) and cv == "prefit"


def requested(estimator: Any, method: str) -> dict[str, str]:
    """Return the metadata that a method reads, each with the name that a router knows it by."""
    is_wrapper = isinstance(estimator, ModelWrapper)
    own = estimator._own_requests() if is_wrapper else estimator.get_metadata_routing()
    requests = getattr(own, method).requests
    return {
        name: alias if isinstance(alias, str) else name for name, alias in requests.items() if alias
    }


def split_metadata(
    estimator: "ModelWrapper", params: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the arguments of ``fit`` that the estimator reads, and those for its model's."""
    params = {name: value for name, value in params.items() if value is not None}
    own = {name: params[name] for name in estimator._requested_metadata() if name in params}
    used, for_model = set(own), {}
    if not estimator._is_prefit:
        used |= (prefixed := {name for name in params if name.startswith("estimator__")})
        for_model = {name.removeprefix("estimator__"): params[name] for name in prefixed}
    if estimator._routes_to_model:
        router = MetadataRouter(owner=type(estimator).__name__).add(**estimator._model_route())
        used |= (routed := router.consumes("fit", params))
        found = router.route_params(caller="fit", params={name: params[name] for name in routed})
        for_model |= found["estimator"]["fit"]
    if unused := sorted(set(params) - used):
        hint = "Name it in a risk's needs, or leave it out."
        if any(name.startswith("estimator__") for name in unused):
            hint = "With cv='prefit' the model is never trained."
        raise TypeError(f"fit got unexpected metadata: {', '.join(unused)}. {hint}")
    return own, for_model


def forget_fit(estimator: BaseEstimator) -> None:
    """Drop an earlier fit, so that a failed refit leaves no stale certificate behind."""
    for name in [name for name in vars(estimator) if name.endswith("_")]:
        delattr(estimator, name)


def _request_setter(method: str) -> Callable[..., Any]:
    def set_request(self: Any, **aliases: bool | str) -> Any:
        """Route metadata to this method under another name; under its own it needs no request.

        Parameters
        ----------
        **aliases : bool or str
            For each piece of metadata, True, False, or the name that the router receives it by.

        Returns
        -------
        self : object
            This estimator.
        """
        routing = BaseEstimator.get_metadata_routing(self)
        for name, alias in aliases.items():
            getattr(routing, method).add_request(param=name, alias=alias)
        self._metadata_request = routing
        return self

    return set_request


class ModelWrapper(Saved, MetaEstimatorMixin, BaseEstimator):
    """Base of the estimators that put a guarantee on a model.

    Subclasses store ``estimator``, ``cv`` and ``random_state``. A list among their parameters
    can be reached by position, as in ``risk__0__alpha``.
    """

    # Pipeline.score passes it even when it is None.
    __metadata_request__score = {"sample_weight": None}

    estimator: Any
    cv: Any
    random_state: Any

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)  # scikit-learn's setters know only fixed names.
        for method in ("fit", "score"):
            if hasattr(cls, method):
                setattr(cls, f"set_{method}_request", _request_setter(method))

    @property
    def _is_prefit(self) -> bool:
        return is_prefit(self.cv)

    @property
    def _model(self) -> Any:
        """The fitted model if there is one, else the model as given."""
        return getattr(self, "estimator_", self.estimator)

    @property
    def n_features_in_(self) -> int:
        """Number of features that the model was fitted on."""
        check_is_fitted(self)
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        """Names of the features that the model was fitted on."""
        check_is_fitted(self)
        return self.estimator_.feature_names_in_

    def _needs(self) -> tuple[str, ...]:
        """Return the names of the per-row metadata that ``fit`` reads."""
        return ()

    def _score_needs(self) -> tuple[str, ...]:
        """Return the names of the per-row metadata that ``score`` reads."""
        return ()

    def _fit_model(self, X: Any, y: Any, params: dict[str, Any]) -> tuple[Inputs, Seed]:
        """Set ``estimator_``, and return the rows that are left to calibrate on, and the seed."""
        params, for_model = split_metadata(self, params)
        inputs = read_inputs(self.estimator, X, y, params)
        if y is not None and inputs.y.ndim == 1 and len(getattr(y, "shape", ())) == 2:
            message = "A column-vector y was passed when a 1d array was expected; it is read as 1d."
            warn_user(message, DataConversionWarning)
        seed = make_seed(self.random_state, inputs.y)
        if self._is_prefit:
            self.estimator_ = private_copy(as_model(self.estimator))
        else:
            model = untrained_copy(as_model(self.estimator))
            if y is None:
                raise ValueError(NO_LABELS)
            check_rows(X=X, **{k: v for k, v in for_model.items() if is_per_row(v, inputs.n_rows)})
            groups = inputs.params.get("groups")
            rows, held_out = split_once(self.cv, inputs.X, inputs.y, groups, seed)
            self.estimator_ = train(model, inputs.X, inputs.y, rows, for_model)
            inputs = inputs.take(held_out)
        classes = model_classes(self.estimator_)
        if classes is not None and y is not None and inputs.y.ndim == 1:
            encode_labels(distinct_labels(inputs.y), classes)  # Before the model is paid for.
        elif classes is not None and classes.dtype.kind in "OU":
            check_label_columns(classes.tolist(), y)
        return inputs, seed

    def _design_needs(self) -> tuple[str, ...]:
        """Return the optional metadata, in ``fit`` and ``score``, that say how rows were drawn."""
        return ()

    def _requested_metadata(self) -> list[str]:
        names = [name for name in (*self._needs(), *self._design_needs()) if name != "X"]
        return names if self._is_prefit else [*names, "groups"]

    def get_metadata_routing(self) -> Any:
        """Request what this estimator reads and, where ``cv`` trains the model, what that requests.

        Returns
        -------
        routing : MetadataRequest or MetadataRouter
            The metadata that this estimator consumes or passes on.
        """
        if not self._routes_to_model:
            return self._own_requests()
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self._own_requests())
        return router.add(**self._model_route())

    @property
    def _routes_to_model(self) -> bool:
        return not self._is_prefit and get_config()["enable_metadata_routing"]

    def _model_route(self) -> dict[str, Any]:
        mapping = MethodMapping().add(caller="fit", callee="fit")
        return {"estimator": as_model(self.estimator), "method_mapping": mapping}

    def _own_requests(self) -> Any:
        routing = super().get_metadata_routing()
        for request, names in [
            (routing.fit, self._requested_metadata()),
            (routing.score, (*self._score_needs(), *self._design_needs())),
        ]:
            for name in names:
                if name != "X" and request.requests.get(name) is None:
                    request.add_request(param=name, alias=True)
        return routing

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters; those of a prefit model are not among them.

        Parameters
        ----------
        deep : bool, default=True
            Whether to include the parameters of the plug-ins.

        Returns
        -------
        params : dict
            Parameter names and their values.
        """
        params = super().get_params(deep=False)
        if not deep:
            return params
        for name, value in list(params.items()):
            members = {name: value}
            if name == "estimator" and self._is_prefit:
                continue
            if isinstance(value, (list, tuple)) and value and isinstance(value[0], BaseEstimator):
                members = {f"{name}__{index}": member for index, member in enumerate(value)}
                params.update(members)
            for prefix, member in members.items():
                if hasattr(member, "get_params") and not isinstance(member, type):
                    params.update({f"{prefix}__{k}": v for k, v in member.get_params().items()})
        return params

    def set_params(self: _Self, **params: Any) -> _Self:
        """Set parameters, nested ones included.

        Parameters
        ----------
        **params : dict
            Parameter names and their values. ``estimator__*`` is refused with ``cv="prefit"``.

        Returns
        -------
        self : object
            This estimator.
        """
        stays_prefit = is_prefit(params.get("cv", self.cv))
        if stays_prefit and any(name.startswith("estimator__") for name in params):
            raise ValueError(
                "With cv='prefit' the model is never trained, and setting estimator__* would edit "
                "your fitted model. To search its parameters, pass cv=0.3."
            )
        if self._is_prefit and not stays_prefit and "estimator" not in params:
            self.estimator = private_copy(self.estimator)  # Clones share a prefit model.
        listed = {name: params.pop(name) for name in list(params) if _list_position(name)}
        super().set_params(**params)
        for name, value in listed.items():
            self._set_listed(name, value)
        return self

    def _set_listed(self, name: str, value: Any) -> None:
        owner, position, *nested = name.split("__", 2)
        members = getattr(self, owner, None)
        if not isinstance(members, (list, tuple)) or int(position) >= len(members):
            raise ValueError(f"Invalid parameter {name!r}: {owner} has no item {position}.")
        if nested:
            members[int(position)].set_params(**{nested[0]: value})
        else:
            setattr(self, owner, [*members[: int(position)], value, *members[int(position) + 1 :]])

    def __sklearn_clone__(self: _Self) -> _Self:
        if not self._is_prefit:
            return super().__sklearn_clone__()
        shell = copy.copy(self)
        shell.estimator = None
        twin = BaseEstimator.__sklearn_clone__(shell)
        twin.estimator = self.estimator
        return twin

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if (own := copy.deepcopy(model_tags(as_model(self.estimator)))) is not None:
            tags.estimator_type = own.estimator_type
            tags.classifier_tags = own.classifier_tags
            tags.regressor_tags = own.regressor_tags
            tags.input_tags = own.input_tags
            tags.input_tags.pairwise = False  # Rows are split; a kernel's columns never are.
        elif model_classes(self.estimator) is not None:
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags()
        tags.target_tags.required = True
        return tags


def _list_position(name: str) -> bool:
    parts = name.split("__")
    return len(parts) > 1 and parts[1].isdigit()


def split_once(cv: Any, X: Any, y: Any, groups: Any, seed: Seed) -> tuple[Array, Array]:
    """Return the rows to learn on and the disjoint rows to hold out.

    A float is the share held out. It is never stratified: held-out rows must be independent.
    """
    rows = np.arange(count_rows(X))
    codes = None if groups is None else encode_groups(groups, "groups")[0]
    splits = []
    if isinstance(cv, numbers.Real) and not isinstance(cv, numbers.Integral):
        splitter = ShuffleSplit if groups is None else GroupShuffleSplit
        share, state = check_share(cv, "cv"), seed.integer("training rows")
        splits = list(splitter(1, test_size=share, random_state=state).split(rows, None, codes))
    elif hasattr(cv, "split") and not isinstance(cv, str):
        splits = list(cv.split(X, y) if groups is None else cv.split(X, y, groups))
    elif isinstance(cv, (list, tuple)):
        splits = list(cv)
    if len(splits) != 1:
        raise ValueError(
            "cv must be 'prefit', the share of rows to calibrate on (such as 0.3), or a splitter "
            f"that makes exactly one split, because a certificate is for one model; got {cv!r}."
        )
    train, held_out = (rows[part] for part in splits[0])
    if np.isin(held_out, train).any() or len(np.unique(held_out)) < len(held_out):
        raise ValueError("cv must hold out each row at most once, and none that it trains on.")
    if codes is not None and np.isin(codes[held_out], codes[train]).any():
        raise ValueError(
            "The split puts rows of one group on both sides, so the held-out groups are not new. "
            "Pass a share, such as 0.3, or a splitter that keeps groups whole."
        )
    return train, held_out


def untrained_copy(model: Any) -> Any:
    """Return a clone, if training it on some rows leaves the others unseen."""
    if is_precomputed(model):
        raise ValueError("Precomputed scores leave nothing to train: use cv='prefit'.")
    twin, tags = clone(model), model_tags(model)
    for part in _predictors(twin):
        if _stays_fitted(part):
            raise ValueError(
                f"cv asks to train the model, but its {type(part).__name__} is frozen: cloning "
                "leaves it fitted, perhaps on these very rows. Pass an unfrozen model, or use "
                "cv='prefit' with rows that the model has never seen."
            )
    if tags is not None and tags.input_tags.pairwise:
        raise ValueError(
            "cv cannot split a precomputed kernel or distance matrix, whose columns are rows too. "
            "Train the model yourself, and use cv='prefit' with the kernel between other rows and "
            "its training rows."
        )
    return twin


def train(model: Any, X: Any, y: Any, rows: Array, params: dict[str, Any]) -> Any:
    """Fit the model on some of the rows; of ``params``, those with one entry a row follow them."""
    own = {k: take_rows(v, rows) if is_per_row(v, y.shape[0]) else v for k, v in params.items()}
    labels = y[rows].toarray() if sparse.issparse(y) else for_user(y[rows])
    model.fit(take_rows(X, rows), labels, **own)
    return model


def is_per_row(value: Any, n_rows: int) -> bool:
    """Tell whether an argument of a model's ``fit`` has one entry for each row."""
    if isinstance(value, (list, tuple)):
        return len(value) == n_rows
    return tuple(getattr(value, "shape", ()))[:1] == (n_rows,)


def _predictors(value: Any) -> Iterator[Any]:
    """Yield a model and the models inside it; of a Pipeline, the last step alone predicts."""
    if isinstance(value, Pipeline):
        yield from _predictors(value[-1])
    elif isinstance(value, dict):  # A search's param_grid.
        yield from _predictors(list(value.values()))
    elif isinstance(value, (list, tuple)):
        for each in value:
            yield from _predictors(each)
    elif hasattr(value, "get_params") and not isinstance(value, type):
        if any(hasattr(value, method) for method in METHODS):
            yield value
        yield from _predictors(value.get_params(deep=False))


def _stays_fitted(model: Any) -> bool:
    usual = BaseEstimator.__sklearn_clone__
    if getattr(type(model), "__sklearn_clone__", usual) is usual:
        return False
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return True
