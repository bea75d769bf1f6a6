"""Sets up the OpenTelemetry SDK. Spans hold only an error's class: its text may quote a prompt."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import (
    NonRecordingSpan,
    Span,
    SpanContext,
    SpanKind,
    StatusCode,
    TraceFlags,
    set_span_in_context,
)

from reflexq.pipelines.loop import Stop

_root_trace: ContextVar[int | None] = ContextVar("previous", default=None)


class _Ids(RandomIdGenerator):
    """Gives a task's root span the ids that its steps have already named as their parent."""

    def generate_trace_id(self) -> int:
        return _root_trace.get() or super().generate_trace_id()

    def generate_span_id(self) -> int:
        return _root_of(trace) if (trace := _root_trace.get()) else super().generate_span_id()


class Tracer:
    """It has a provider of its own, and leaves the global one to the user's plugins."""

    def __init__(self) -> None:
        resource = Resource.create()
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "reflexq"}))
        resource = resource.merge(Resource({"process.pid": os.getpid()}))
        self._provider = TracerProvider(resource=resource, id_generator=_Ids())
        self._provider.add_span_processor(BatchSpanProcessor(_exporter()))
        self._tracer = self._provider.get_tracer("reflexq")

    def step(
        self, name: str, trace: int, attributes: Mapping[str, Any]
    ) -> AbstractContextManager[Span]:
        # Samplers go by the trace's id, so every worker comes to the same decision.
        decision = self._provider.sampler.should_sample(Context(), trace, name).decision
        is_sampled = decision == Decision.RECORD_AND_SAMPLE
        root = SpanContext(trace, _root_of(trace), True, TraceFlags(is_sampled))
        parent = set_span_in_context(NonRecordingSpan(root))
        return self._span(name, attributes, context=parent, kind=SpanKind.CONSUMER)

    def call(self, name: str, attributes: Mapping[str, Any]) -> AbstractContextManager[Span]:
        return self._span(name, attributes, kind=SpanKind.CLIENT)

    def task(self, trace: int, began: int, attributes: Mapping[str, Any], ending: Stop) -> None:
        """`began` is in milliseconds."""
        previous = _root_trace.set(trace)
        try:
            span = self._tracer.start_span(
                "task", Context(), attributes=attributes, start_time=began * 10**6
            )
        finally:
            _root_trace.reset(previous)
        self.conclude(span, ending.status, "TaskFault" if ending.status == "error" else None)
        span.end()

    @staticmethod
    def conclude(span: Span, outcome: str, failure: str | None) -> None:
        span.set_attribute("reflexq.outcome", outcome)
        if failure:
            span.set_attribute("error.type", failure)
            span.set_status(StatusCode.ERROR)

    def flush(self) -> None:
        self._provider.force_flush()

    @contextmanager
    def _span(self, name: str, attributes: Mapping[str, Any], **how: Any) -> Iterator[Span]:
        with self._tracer.start_as_current_span(
            name,
            attributes=attributes,
            record_exception=False,
            set_status_on_exception=False,
            **how,
        ) as span:
            try:
                yield span
            except Exception as error:
                self.conclude(span, "failed", type(error).__name__)
                raise


def _root_of(trace: int) -> int:
    return trace >> 64


def _exporter() -> Any:
    names = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    transport = "grpc" if next(filter(None, map(os.environ.get, names)), "") == "grpc" else "http"
    return import_module(
        f"opentelemetry.exporter.otlp.proto.{transport}.trace_exporter"
    ).OTLPSpanExporter()
