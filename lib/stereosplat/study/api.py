"""The study's HTTP API. A participant authenticates with their token, and the operator with the study's key."""

import asyncio
import base64
import hashlib
import logging
import re
import secrets
import sqlite3
import time
from collections import deque
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from stereosplat.errors import InputError
from stereosplat.io.http_server import create_file_route
from stereosplat.io.web_libraries import SHARED_MODULES
from stereosplat.study import tables
from stereosplat.study.bundle import FILES_DIRECTORY
from stereosplat.study.database import StudyDatabase
from stereosplat.study.head_paths import MAX_HEAD_LOG_BYTES
from stereosplat.study.messages import (
    AnswerRequest,
    EnrolmentRequest,
    JoinRequest,
    ScreenCheckRequest,
    ScreenProblem,
    WithdrawalRequest,
)
from stereosplat.study.participant import AnswerConflictError, Participant
from stereosplat.study.schedule import get_monitor_requirement
from stereosplat.study.withdrawal import withdraw_participant

MAX_REQUEST_BYTES = 8192
MAX_FAILED_JOINS_PER_MINUTE = 20
_CHECKPOINT_DELAY_S = 1  # after the last answer
_STATIC_DIRECTORY = Path(__file__).with_name("static")
[_IMPORT_MAP] = re.findall(r'(?s)"importmap">(.*?)</script>', (_STATIC_DIRECTORY / "index.html").read_text("utf-8"))
_IMPORT_MAP_DIGEST = base64.b64encode(hashlib.sha256(_IMPORT_MAP.encode()).digest()).decode()
_SECURITY_HEADERS = {
    # Spark runs WebAssembly in workers, and embeds both in its module.
    "Content-Security-Policy": (
        f"default-src 'self'; script-src 'self' 'sha256-{_IMPORT_MAP_DIGEST}' 'wasm-unsafe-eval'; worker-src blob:; "
        "connect-src 'self' blob: data:; img-src 'self' data:; frame-ancestors 'none'; form-action 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

log = logging.getLogger(__name__)


class StudyApi:
    """The request handlers of one study, and their in-memory state."""

    def __init__(self, database: StudyDatabase) -> None:
        self._database = database
        self._monitor_requirement = get_monitor_requirement(database.bundle)
        self._failed_join_times: deque[float] = deque(maxlen=MAX_FAILED_JOINS_PER_MINUTE)
        self._checkpoint_timer: asyncio.TimerHandle | None = None
        self._pending_answers: list[tuple[str, AnswerRequest, asyncio.Future[Exception | None]]] = []
        self._screen_alert_by_token: dict[str, str] = {}
        self._token_by_enrolment: dict[EnrolmentRequest, str] = {}

    def create_application(self) -> web.Application:
        bundle_urls = [f"{FILES_DIRECTORY}/{name}" for name in self._database.bundle.files]
        path_by_url = {url: self._database.path.parent / url for url in bundle_urls}
        path_by_url |= {path.name: path for path in _STATIC_DIRECTORY.iterdir()} | SHARED_MODULES
        path_by_url |= {"": _STATIC_DIRECTORY / "index.html", "operator": _STATIC_DIRECTORY / "operator.html"}
        application = web.Application(client_max_size=MAX_REQUEST_BYTES, middlewares=[_handle_errors])
        application.add_routes(
            [
                web.post("/api/join", self.exchange_code),
                web.get("/api/steps", self.get_steps),
                web.post("/api/answer", self.record_answer),
                web.post(r"/api/head-log/{step:\d{1,7}}", self.record_head_log),
                web.post("/api/screen", self.record_screen_check),
                web.get("/api/operator", self.get_overview),
                web.post("/api/enrol", self.enrol_participant),
                web.post("/api/withdraw", self.withdraw_participant),
                create_file_route(path_by_url),
            ]
        )
        return application

    async def exchange_code(self, request: web.Request) -> web.Response:
        """Respond with the token for a participant's code. Failed attempts are rate-limited."""
        code = "".join(filter(str.isdigit, JoinRequest.model_validate_json(await request.read()).code))
        failure_times = self._failed_join_times
        if len(failure_times) == MAX_FAILED_JOINS_PER_MINUTE and time.monotonic() - failure_times[0] < 60:
            raise web.HTTPTooManyRequests(text="There were too many wrong codes. Wait a minute.")
        for participant in self._database.get_participants().values():
            if participant.code == code:
                return web.json_response({"token": participant.token})
        failure_times.append(time.monotonic())
        raise web.HTTPUnauthorized(text="That code is not known. Check it with the researcher.")

    async def get_steps(self, request: web.Request) -> web.Response:
        """Respond with the pending steps of the current stage, without their `truth`."""
        participant = self._authenticate_participant(request)
        # A participant with a monitor block fills in the forms there, so that its size is checked before consent.
        form_device = "monitor" if any(step.condition == "mono" for step in participant.steps) else None
        steps = []
        for index in participant.pending_indices:
            step = participant.steps[index]
            display = step.condition and ("monitor" if step.condition == "mono" else "headset")
            fields = {"index": index, "kind": step.kind, "display": display, "device": display or form_device}
            if step.condition == "free":
                fields |= {"display": "free", "resolution_scale": self._database.bundle.design.free.resolution_scale}
            steps.append(fields | step.show)
        body = {"name": participant.name, "status": participant.status, "steps": steps}
        return web.json_response(body | {"monitor": self._monitor_requirement})

    async def record_screen_check(self, request: web.Request) -> web.Response:
        """Set or clear the operator's alert about a participant's screen size."""
        participant = self._authenticate_participant(request)
        if problem := ScreenCheckRequest.model_validate_json(await request.read()).problem:
            alert = _describe_screen_problem(problem, participant.name)
            if participant.token not in self._screen_alert_by_token:
                log.warning("%s", alert)
            self._screen_alert_by_token[participant.token] = alert
        else:
            self._screen_alert_by_token.pop(participant.token, None)
        return web.json_response({})

    async def record_answer(self, request: web.Request) -> web.Response:
        """Acknowledge an answer only after its transaction has been committed."""
        token = self._authenticate_participant(request).token
        body = AnswerRequest.model_validate_json(await request.read())
        loop = asyncio.get_running_loop()
        if not self._pending_answers:
            loop.call_soon(self._commit_pending_answers)
        outcome = loop.create_future()
        self._pending_answers.append((token, body, outcome))
        if error := await asyncio.shield(outcome):
            raise error
        self._screen_alert_by_token.pop(token, None)
        return web.json_response({"saved": body.step})

    async def record_head_log(self, request: web.Request) -> web.Response:
        """Store the head log of an answered trial. It has its own request, so a refusal never affects the answer."""
        participant = self._authenticate_participant(request)
        step_index = int(request.match_info["step"])
        try:
            content = await request.clone(client_max_size=MAX_HEAD_LOG_BYTES + 1).read()
        except web.HTTPRequestEntityTooLarge:
            message = f"The head log of step {step_index} exceeds {MAX_HEAD_LOG_BYTES:,} bytes. The answer is kept."
            log.warning("%s: %s", participant.name, message)
            return web.Response(status=413, text=message)
        self._database.record_head_log(participant.token, step_index, content)
        self._schedule_checkpoint()
        return web.json_response({"saved": step_index})

    def _commit_pending_answers(self) -> None:
        """Group commit: the answers of one event-loop iteration share a transaction, and so one fsync."""
        batch = self._pending_answers
        self._pending_answers = []
        errors: list[Exception | None] = [None] * len(batch)
        try:
            with self._database.transaction():
                for index, (token, body, _) in enumerate(batch):
                    try:
                        self._database.record_answer(token, body)
                    except AnswerConflictError as conflict:
                        errors[index] = conflict
        except Exception as transaction_error:
            errors = [transaction_error] * len(batch)
        for (_, _, outcome), error in zip(batch, errors):
            outcome.set_result(error)
        self._schedule_checkpoint()

    def _schedule_checkpoint(self) -> None:
        if self._checkpoint_timer:
            self._checkpoint_timer.cancel()
        loop = asyncio.get_running_loop()
        self._checkpoint_timer = loop.call_later(_CHECKPOINT_DELAY_S, self._database.checkpoint_wal)

    async def get_overview(self, request: web.Request) -> web.Response:
        self._authenticate_operator(request)
        alerts = [
            f"The erasure of {name} is incomplete. Press Erase again to retry it, and to see what blocks it."
            for name in self._database.get_pending_erasures()
        ]
        participants = self._database.get_participants()
        alerts += [alert for token, alert in self._screen_alert_by_token.items() if participants[token].pending_indices]
        return web.json_response(tables.build_operator_overview(self._database) | {"alerts": alerts})

    async def enrol_participant(self, request: web.Request) -> web.Response:
        """Enrol a participant. A repeated `request_id` returns the same one, until they have answered a step."""
        self._authenticate_operator(request)
        body = EnrolmentRequest.model_validate_json(await request.read())
        participant = self._database.get_participants().get(self._token_by_enrolment.get(body, ""))
        if not participant or participant.status != "enrolled":
            participant = self._database.enrol_participant(body.condition, body.pilot)
        if body.request_id:
            self._token_by_enrolment[body] = participant.token
        return web.json_response(tables.summarize_participant(participant))

    async def withdraw_participant(self, request: web.Request) -> web.Response:
        """Erase a participant, and respond with the report: status 200 if complete, and 409 if not."""
        self._authenticate_operator(request)
        name = WithdrawalRequest.model_validate_json(await request.read()).participant
        result = withdraw_participant(self._database, name)
        report = await asyncio.to_thread(result.format_report)
        return web.Response(status=409 if result.failures else 200, text=report)

    def _authenticate_participant(self, request: web.Request) -> Participant:
        if not (participant := self._database.get_participants().get(_get_bearer_token(request))):
            raise web.HTTPUnauthorized(text="Enter your code.")
        return participant

    def _authenticate_operator(self, request: web.Request) -> None:
        key = _get_bearer_token(request)
        if not (key.isascii() and secrets.compare_digest(key, self._database.operator_key)):
            raise web.HTTPUnauthorized(text="That is not this study's key.")


def _get_bearer_token(request: web.Request) -> str:
    return request.headers.get("Authorization", "").removeprefix("Bearer ")


def _describe_screen_problem(problem: ScreenProblem, participant_name: str) -> str:
    available, required = (f"{width} x {height}" for width, height in (problem.available_px, problem.required_px))
    hint = "Enlarge it, and reset any zoom."
    if problem.surface == "screen":
        hint = "Use a larger monitor, or rebuild the study with this monitor's size as monitor_px."
    return (
        f"The {problem.surface} of {participant_name} has {available} device pixels, and {required} are needed. {hint}"
    )


@web.middleware
async def _handle_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Map exceptions to status codes, and add the security headers."""
    try:
        response = await handler(request)
    except ValidationError:
        response = web.Response(status=400, text="The request body is malformed.")
    except InputError as error:
        response = web.Response(status=400, text=str(error))
    except AnswerConflictError as error:
        response = web.Response(status=409, text=str(error))
    except sqlite3.Error as error:
        log.error("Cannot write the database (%s). Browsers keep their answers and retry.", error)
        response = web.Response(status=503, text="The server cannot write its database.")
    response.headers.update(_SECURITY_HEADERS)
    return response
