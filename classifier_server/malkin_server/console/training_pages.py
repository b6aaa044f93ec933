"""The admin's pages on jobs and models."""

from contextlib import suppress
from operator import attrgetter

from fastapi import Request, Response

from malkin_core.wire.coding import read_request
from malkin_core.wire.training import (
    FamilyScore,
    ModelVersion,
    OwnerGain,
    RetrainingRequest,
    describe_cancelling,
)
from malkin_server import listing
from malkin_server.actions import browsing, overview, training
from malkin_server.actions.context import Number, ShortId
from malkin_server.console import confusion, pages
from malkin_server.console.forms import TheChange, TheFields, TheWanted
from malkin_server.console.sessions import TheAdmin, signed_in_admin
from malkin_server.listing import Page, Wanted

router = pages.new_router(signed_in_admin)


@router.get("/training")
def list_jobs(request: Request, admin: TheAdmin, wanted: TheWanted) -> Response:
    # In this order, a job that ends meanwhile is still shown, and the page goes on polling.
    active = training.active_jobs(admin)
    return pages.render(
        request,
        "training",
        active=active,
        ended=browsing.ended_jobs(admin, wanted),
        has_worker=training.has_worker(admin),
        kept=overview.kept_versions(admin),
        rolled_back=overview.rolled_back_kinds(admin),
    )


@router.post("/training/start")
def start_retraining(admin: TheAdmin, fields: TheFields) -> Response:
    training.retrain(admin, read_request(fields, RetrainingRequest))
    return pages.redirect("/training")


@router.post("/training/{id}/cancel")
def cancel_job(admin: TheAdmin, id: ShortId) -> Response:
    with suppress(training.JobEndedError):  # The notice tells how it ended.
        training.cancel_job(admin, id)
    notice = describe_cancelling(training.get_job(admin, id), training.model_versions(admin))
    return pages.redirect("/training", notice)


@router.get("/models")
def model_history(request: Request, admin: TheAdmin, wanted: TheWanted) -> Response:
    history = training.model_versions(admin)
    page = listing.page_of(
        wanted,
        history,
        texts=lambda one: [f"model {one.version}", one.reason, one.codec_id],
        filters={"kind": lambda one: one.kind, "state": _state},
        sorts={
            "-model": attrgetter("version"),
            "-right names": attrgetter("figures.right_names"),
            "wrong names": attrgetter("figures.wrong_names"),
            "strangers named": attrgetter("figures.strangers_named"),
            "-accuracy": attrgetter("figures.accuracy"),
            "-families": lambda one: len(one.families),
            "-trained on": attrgetter("figures.train"),
        },
    )
    return pages.render(
        request,
        "models",
        history=page,
        serving={one.kind: one.version for one in history if one.serving},
        holding=training.holding_withdrawn(admin, page.rows),
        rolled_back=overview.rolled_back_kinds(admin),
        kept=training.KEPT_VERSIONS,
    )


def _state(model: ModelVersion) -> str:
    return "serving" if model.serving else "kept" if model.promoted else "rejected"


@router.get("/models/{version}")
def one_model(request: Request, admin: TheAdmin, wanted: TheWanted, version: Number) -> Response:
    if version not in overview.kept_versions(admin):
        return pages.render(request, "no_model", 404, version=version, kept=training.KEPT_VERSIONS)
    model = training.get_model(admin, version)
    report = model.report
    return pages.render(
        request,
        "model",
        model=model,
        holding=training.holding_withdrawn(admin, [model]),
        confusion=confusion.summarise(list(report.families), report.confusion.cells()),
        families=_family_scores(wanted, report.families),
        gains=_gains(wanted.of("gains"), report.owners),
    )


def _family_scores(wanted: Wanted, scores: dict[str, FamilyScore]) -> Page[tuple[str, FamilyScore]]:
    return listing.page_of(
        wanted,
        sorted(scores.items()),
        texts=lambda one: [one[0]],
        filters={"validated": lambda one: "no" if one[1].f1 is None else "yes"},
        sorts={
            "f1": lambda one: one[1].f1,
            "family": lambda one: one[0].casefold(),
            "-samples": lambda one: one[1].samples,
            "right names": lambda one: one[1].right_names,
            "-wrong names": lambda one: one[1].wrong_names,
            "precision": lambda one: one[1].precision,
            "recall": lambda one: one[1].recall,
        },
    )


def _gains(wanted: Wanted, gains: dict[str, OwnerGain]) -> Page[tuple[str, OwnerGain]]:
    def has_more_families(gain: OwnerGain) -> bool:
        return gain.families_together > gain.families_alone

    return listing.page_of(
        wanted,
        list(gains.items()),
        texts=lambda one: [one[0]],
        filters={"gained families": lambda one: "yes" if has_more_families(one[1]) else "no"},
        sorts={
            "owner": lambda one: one[0].casefold(),
            "-own families": lambda one: one[1].families_alone,
            "-accuracy with its own samples": lambda one: one[1].alone,
        },
    )


@router.post("/models/{version}/serve")
def serve_model(admin: TheAdmin, change: TheChange, version: Number) -> Response:
    if not change.is_confirmed:
        return change.preview("serve", "/models", choice=training.preview_serving(admin, version))
    training.serve_model(admin, version)
    return pages.redirect("/models", f"Serving model {version}.")
