"""The Console's pages."""

from django.urls import path

from runs.views import actions, approvals, bulk, downloads, nodes, run, runs, schedules, sessions, start, usage

app_name = "runs"
urlpatterns = [
    path("runs/", runs.runs, name="list"),
    path("runs/bulk/", bulk.count, name="bulk"),
    path("runs/bulk/<uuid:bulk_id>/", bulk.progress, name="bulk-progress"),
    path("runs/bulk/<uuid:bulk_id>/start/", bulk.start, name="bulk-start"),
    path("runs/bulk/<uuid:bulk_id>/stop/", bulk.stop, name="bulk-stop"),
    path("runs/<uuid:step_id>/", run.run, name="run"),
    path("runs/<uuid:step_id>/cancel/", actions.cancel, name="cancel"),
    path("runs/<uuid:step_id>/retry/", actions.retry, name="retry"),
    path("runs/<uuid:step_id>/download/", downloads.run, name="download"),
    path("runs/<uuid:step_id>/events/<int:sequence>/", downloads.event, name="event"),
    path("runs/<uuid:step_id>/replies/<int:record_id>/", downloads.reply, name="reply"),
    path("nodes/", nodes.nodes, name="nodes"),
    path("nodes/<label>/", nodes.node, name="node"),
    path("nodes/start/<target>/", start.start, name="start"),
    path("pause/", actions.pause, {"is_paused": True}, name="pause"),
    path("resume/", actions.pause, {"is_paused": False}, name="resume"),
    path("approvals/", approvals.approvals, name="approvals"),
    path("approvals/<uuid:approval_id>/", actions.decide, name="decide"),
    path("sessions/", sessions.sessions, name="sessions"),
    path("sessions/turns/", sessions.session, name="session"),
    path("sessions/erase/", actions.erase_session, name="erase-session"),
    path("memory/", downloads.memory, name="memory"),
    path("usage/", usage.usage, name="usage"),
    path("schedules/", schedules.schedules, name="schedules"),
]
