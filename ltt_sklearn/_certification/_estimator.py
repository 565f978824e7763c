"""What every estimator that certifies does alike."""

from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ltt_sklearn._certification._certificate._data import Certificate
from ltt_sklearn._certification._certify import certified_lambdas, find_certified
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._losses import Losses, TableLosses
from ltt_sklearn._inputs._wrapper import ModelWrapper, forget_fit
from ltt_sklearn._utils import Array, Setting
from ltt_sklearn._utils._validation import check_fitted, check_option, warn_user
from ltt_sklearn.exceptions import NotCertifiedError, NotCertifiedWarning
from ltt_sklearn.risks import RiskFunction

_Self = TypeVar("_Self", bound="Certifier")


class Observed(NamedTuple):
    """One constraint, and its losses on held-out rows, as a table with one column."""

    constraint: Constraint
    losses: Losses

    @property
    def estimate(self) -> float:
        """The metric as the user named it; NaN if no row counts."""
        return float(self.constraint.to_metric(self.losses.mean()[0]))


class HeldOut(NamedTuple):
    """What a fitted estimator does on labelled rows that it has not seen."""

    observed: list[Observed]
    figures: dict[str, float]
    is_covered: bool = True  # Whether its promise is about these rows at all.


class Figure(NamedTuple):
    """What one scorer measures, and the metadata that it reads."""

    name: str
    risk: RiskFunction | None = None
    needs: tuple[str, ...] = ()


class Certifier(ModelWrapper):
    """Base of the estimators that end in a ``certificate_``."""

    on_failure: str
    certificate_: Certificate
    results_: dict[str, Array]
    constraints_: list[Constraint]

    @property
    def certified_(self) -> bool:
        """Whether the targets are certified."""
        check_fitted(self)
        return self.certificate_.certified

    @property
    def best_lambda_(self) -> Setting | None:
        """The chosen λ, or None. Assigning one is the same as :meth:`choose`."""
        is_chosen = self.certified_ or any(claim.certified for claim in self.certificate_.claims)
        return self._chosen() if is_chosen else None

    @best_lambda_.setter
    def best_lambda_(self, setting: Setting) -> None:
        self.choose(setting)

    @property
    def certified_lambdas_(self) -> list[Setting]:
        """Every certified λ."""
        check_fitted(self)
        return self._options()

    def choose(self: _Self, setting: Setting) -> _Self:
        """Deploy another certified λ. The guarantee covers them all, so any choice is safe.

        Parameters
        ----------
        setting : dict
            One of ``certified_lambdas_``. Any other is refused.

        Returns
        -------
        self : object
            This estimator, with its predictions and its ``certificate_`` at that λ.
        """
        check_fitted(self)
        method = {**self.certificate_.method, "chosen_by": "user"}
        if (found := self._find(setting)) is None:
            raise ValueError(
                f"{setting!r} is not certified, so no guarantee would cover it. Pass one of "
                f"certified_lambdas_, which has {len(self.certified_lambdas_):,}."
            )
        self._deploy(found, replace(self.certificate_, method=method, saved_summary=None))
        return self

    def summary(self) -> str:
        """Say what is guaranteed, at which λ and on how many rows, or why nothing is.

        Returns
        -------
        summary : str
            Plain text, to print or to log.
        """
        check_fitted(self)
        return self.certificate_.summary()

    def _start_fit(self) -> None:
        forget_fit(self)
        check_option(self.on_failure, "on_failure", ("warn", "raise"))

    def _announce_failure(self) -> None:
        """Warn that nothing was certified, or raise and leave no fit behind."""
        summary = self.summary()
        if self.on_failure == "raise":
            forget_fit(self)
            raise NotCertifiedError(summary)
        warn_user(summary, NotCertifiedWarning)

    def _options(self) -> list[Setting]:
        return certified_lambdas(self.results_) if self.results_ else []

    def _find(self, setting: Any) -> Any:
        """Return what ``_deploy`` takes for a λ, or None if it is not certified."""
        return find_certified(self.results_, setting)

    def _chosen(self) -> Setting:
        """Return the λ in use."""
        raise NotImplementedError

    def _deploy(self, index: Any, certificate: Certificate) -> None:
        """Use a row of the results, or None for the fallback, and complete the certificate."""
        raise NotImplementedError

    def _held_out(
        self, X: Any, y: Any, params: dict[str, Any], risk: RiskFunction | None
    ) -> HeldOut:
        raise NotImplementedError

    def _figures(self) -> dict[str, Figure]:
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return "certificate_" in vars(self)


def held_out(
    fitted: Certifier, X: Any, y: Any, params: dict[str, Any], risk: RiskFunction | None = None
) -> HeldOut:
    """Measure a fitted estimator on labelled rows, by its own risks or by one other."""
    check_fitted(fitted)
    return fitted._held_out(X, y, params, risk)


def figures(estimator: Certifier) -> dict[str, Figure]:
    """Return what can be scored on an estimator, by the names of the scorers."""
    return estimator._figures()


def one_column(values: Array, counted: Array | None = None) -> Losses:
    """Return the losses at a single λ."""
    counted = np.ones(len(values), bool) if counted is None else counted
    return TableLosses(values[:, None], counted[:, None])
