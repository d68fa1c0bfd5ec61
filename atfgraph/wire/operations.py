"""Every operation, declared once: the REST routes, the link's dispatch and the OpenAPI document all come from here."""

from collections.abc import Iterable
from typing import Any, Generic, TypeVar, get_args

import msgspec

from atfgraph.wire import access, bulk, memory, nodes, policies, steps, usage, waits, workers
from atfgraph.wire.access import Role
from atfgraph.wire.fields import Done, Nothing, Request

Q = TypeVar("Q", bound=Request)
A = TypeVar("A", bound=msgspec.Struct)

API_PREFIX = "/api/v1"
OPERATIONS: dict[str, "Operation[Any, Any]"] = {}


class Operation(Generic[Q, A]):
    """`route` is a method and a path whose {parameters} are fields of the request."""

    def __init__(
        self, name: str, route: str, request: type[Q], reply: type[A], roles: Iterable[Role], summary: str
    ) -> None:
        self.name = name
        self.method, self.path = route.split()
        self.request = request
        self.reply = reply
        self.roles = frozenset(("admin", *roles))
        self.summary = summary
        self.decode_request = msgspec.json.Decoder(request).decode
        self.decode_reply = msgspec.json.Decoder(reply).decode
        fields = zip(request.__struct_fields__, msgspec.structs.fields(request), strict=True)
        self.payload_field = next((name for name, field in fields if field.type is msgspec.Raw), None)
        OPERATIONS[name] = self


_ANYONE: tuple[Role, ...] = get_args(Role)
_READERS: tuple[Role, ...] = ("operator", "viewer", "caller")
_CALLERS: tuple[Role, ...] = ("operator", "caller")
_WORKERS: tuple[Role, ...] = ("worker",)
_OPERATORS: tuple[Role, ...] = ("operator",)
_ADMINS: tuple[Role, ...] = ()

# fmt: off
HELLO: Operation[Nothing, access.Hello] = Operation("hello", "GET /hello", access.Greeting, access.Hello, _ANYONE,
                                                    "Check the key and learn the limits")

SUBMIT = Operation("submit", "POST /steps", steps.Submit, steps.Step, _CALLERS,
                   "Start a run")
GET_STEP = Operation("get_step", "GET /steps/{step_id}", steps.GetStep, steps.Step, _ANYONE,
                     "Read a step, or wait for its end")
GET_PATH = Operation("get_path", "GET /steps/{step_id}/path", steps.GetPath, steps.Path, _ANYONE,
                     "List the steps of a step's run")
LIST_EVENTS = Operation("list_events", "GET /steps/{step_id}/events", steps.ListEvents, steps.Events, _ANYONE,
                        "Read a step's log; as server-sent events for Accept: text/event-stream")
CANCEL = Operation("cancel", "POST /steps/{step_id}/cancel", steps.Cancel, steps.Step, _CALLERS + _WORKERS,
                   "Cancel a step and all below it")
GET_USAGE = Operation("get_usage", "GET /steps/{step_id}/usage", steps.StepRequest, usage.Usage, _ANYONE,
                      "Total the model calls of a step and all below it")
SIGNAL = Operation("signal", "POST /steps/{step_id}/signals/{name}", waits.Signal, Done, _CALLERS + _WORKERS,
                   "Send a signal, which is kept until it is waited for")
RETRY = Operation("retry", "POST /steps/{step_id}/retry", steps.Retry, steps.Step, _CALLERS,
                  "Start a new run that reuses what this one completed")
COUNT_BULK = Operation("count_bulk", "POST /bulk-actions", bulk.CountBulk, bulk.BulkAction, _CALLERS,
                       "Fix and count a set of runs to cancel or retry")
START_BULK = Operation("start_bulk", "POST /bulk-actions/{bulk_id}/start", bulk.BulkRequest, bulk.BulkAction, _CALLERS,
                       "Have the server work through a set that this key counted")
STOP_BULK = Operation("stop_bulk", "POST /bulk-actions/{bulk_id}/stop", bulk.BulkRequest, bulk.BulkAction, _CALLERS,
                      "Leave the rest of a set as it is")
GET_BULK = Operation("get_bulk", "GET /bulk-actions/{bulk_id}", bulk.BulkRequest, bulk.BulkAction, _READERS,
                     "See how far a bulk action has got")
LIST_BULK_RUNS = Operation("list_bulk_runs", "GET /bulk-actions/{bulk_id}/runs", bulk.ListBulkRuns, bulk.BulkRuns,
                           _READERS, "List a bulk action's runs, with what became of each")
LIST_APPROVALS = Operation("list_approvals", "GET /approvals", waits.ListApprovals, waits.Approvals, _READERS,
                           "List approvals")
DECIDE = Operation("decide", "POST /approvals/{approval_id}/decision", waits.Decide, waits.Approval, _CALLERS,
                   "Approve or refuse")
DELETE_SESSION = Operation("delete_session", "POST /sessions/delete", memory.DeleteSession, steps.Pruned, _CALLERS,
                           "Erase a session's turns and its memory")
LIST_RUNS = Operation("list_runs", "GET /runs", steps.ListRuns, steps.Runs, _READERS,
                      "List runs, newest first")
LIST_CAPABILITIES = Operation("list_capabilities", "GET /capabilities", nodes.ListCapabilities, nodes.Capabilities,
                              _ANYONE, "List what can be called")

REGISTER_WORKER = Operation("register_worker", "POST /workers", workers.RegisterWorker, workers.Registered, _WORKERS,
                            "Register a worker with its node's capabilities")
CLAIM = Operation("claim", "POST /workers/{worker_id}/claim", workers.Claim, workers.Tasks, _WORKERS,
                  "Take steps, waiting for some if need be")
RENEW = Operation("renew", "POST /workers/{worker_id}/renew", workers.Renew, workers.Leases, _WORKERS,
                  "Extend a worker's leases")
LEAVE = Operation("leave", "POST /workers/{worker_id}/leave", workers.WorkerRequest, Done, _WORKERS,
                  "Hand back every lease and stop counting as live")
SUBMIT_CHILD = Operation("submit_child", "POST /steps/{step_id}/children", workers.SubmitChild, steps.Step, _WORKERS,
                         "Call a target from a running step")
PROGRESS = Operation("progress", "POST /steps/{step_id}/progress", workers.Progress, workers.Sequence, _WORKERS,
                     "Log a progress event")
SAVE_RECORD = Operation("save_record", "POST /steps/{step_id}/records", workers.SaveRecord, Done, _WORKERS,
                        "Keep a value for a replay")
LIST_RECORDS = Operation("list_records", "GET /steps/{step_id}/records", workers.ListRecords, workers.Records, _WORKERS,
                         "Read the values that a replay gets back")
RECORD_USAGE = Operation("record_usage", "POST /steps/{step_id}/usage", workers.RecordUsage, workers.Sequence, _WORKERS,
                         "Count a model call")
RESERVE_MODEL_CALL = Operation("reserve_model_call", "POST /steps/{step_id}/model-calls", workers.ReserveModelCall,
                               Done, _WORKERS, "Check a model call against the step's budgets")
NOTE_MODEL_CALL = Operation("note_model_call", "POST /steps/{step_id}/open-calls", workers.NoteModelCall, Done,
                            _WORKERS, "Say that a model call is in flight")
USE_MEMORY = Operation("use_memory", "POST /steps/{step_id}/memory", memory.UseMemory, memory.Remembered, _WORKERS,
                       "Read or change an item of memory")
LIST_MEMORY = Operation("list_memory", "GET /steps/{step_id}/memory", memory.ListMemory, memory.MemoryKeys, _WORKERS,
                        "List the items of a scope of memory")
BEGIN_WAIT = Operation("begin_wait", "POST /steps/{step_id}/waits", waits.BeginWait, steps.Step, _WORKERS,
                       "Sleep, or wait for a signal or an approval")
ABANDON_WAIT = Operation("abandon_wait", "POST /steps/{step_id}/waits/abandon", waits.AbandonWait, Done, _WORKERS,
                         "Stop waiting")
CHECK_WAIT = Operation("check_wait", "POST /steps/{step_id}/waits/check", waits.CheckWait, waits.WaitState, _WORKERS,
                       "Ask whether the awaited children are all at a standstill")
PARK = Operation("park", "POST /steps/{step_id}/park", waits.Park, waits.Parked, _WORKERS,
                 "Give up the lease until a child ends")
LIST_CHILDREN = Operation("list_children", "GET /steps/{step_id}/children", waits.ListChildren, waits.Children,
                          _WORKERS, "List the calls that a replayed handler made before")
WORKER_SUSPEND = Operation("worker_suspend", "POST /steps/{step_id}/suspend", workers.Suspend, Done, _WORKERS,
                           "Mark a step as waiting, without a permit")
WORKER_RESUME = Operation("worker_resume", "POST /steps/{step_id}/resume", workers.LeaseRequest, Done, _WORKERS,
                          "Mark a step as running again; 429 while the worker is full")
COMPLETE = Operation("complete", "POST /steps/{step_id}/complete", workers.Complete, Done, _WORKERS,
                     "End a step with its result")
FAIL = Operation("fail", "POST /steps/{step_id}/fail", workers.Fail, Done, _WORKERS,
                 "End an attempt with an error")
HAND_BACK = Operation("hand_back", "POST /steps/{step_id}/hand-back", workers.LeaseRequest, Done, _WORKERS,
                      "Give a step back to the queue, at no cost to its budgets")

PAUSE = Operation("pause", "POST /pauses", nodes.Pause, nodes.Pauses, _OPERATORS,
                  "Hold a target's steps in the queue")
RESUME = Operation("resume", "POST /pauses/lift", nodes.Pause, nodes.Pauses, _OPERATORS,
                   "Let a paused target's steps run")
MOVE_STEPS = Operation("move_steps", "POST /nodes/{node}/move", nodes.MoveSteps, nodes.Moved, _OPERATORS,
                       "Move a batch of unfinished steps to another version; repeat until `moved` is 0")
PRUNE = Operation("prune", "POST /runs/prune", steps.Prune, steps.Pruned, _ADMINS,
                  "Erase a batch of finished runs; repeat with `next_cursor` until it is null")
SET_WAKE_URL = Operation("set_wake_url", "POST /nodes/{node}/wake-url", nodes.SetWakeUrl, nodes.WakeUrl, _ADMINS,
                         "Say where to ping a serverless node")

ADD_POLICY = Operation("add_policy", "POST /policies", policies.AccessPolicy, policies.AccessPolicy, _ADMINS,
                       "Add an access policy")
ADD_RATE_POLICY = Operation("add_rate_policy", "POST /rate-policies", policies.RatePolicy, policies.RatePolicy, _ADMINS,
                            "Add a rate policy")
LIST_POLICIES = Operation("list_policies", "GET /policies", Nothing, policies.Policies, _ADMINS,
                          "List access and rate policies")
REMOVE_POLICY = Operation("remove_policy", "POST /policies/{name}/remove", policies.PolicyRequest, Done, _ADMINS,
                          "Remove the access or rate policy of this name")
CHECK_POLICY = Operation("check_policy", "POST /policy-checks", policies.CheckPolicy, policies.Verdict, _ADMINS,
                         "Explain what would happen to a call")
LIST_AUDIT = Operation("list_audit", "GET /audit", policies.ListAudit, policies.AuditLog, _ADMINS,
                       "Read the audit log, newest first")
CREATE_KEY = Operation("create_key", "POST /keys", access.CreateKey, access.NewKey, _ADMINS,
                       "Create an API key")
LIST_KEYS = Operation("list_keys", "GET /keys", Nothing, access.Keys, _ADMINS,
                      "List API keys")
REVOKE_KEY = Operation("revoke_key", "POST /keys/{name}/revoke", access.KeyRequest, access.Key, _ADMINS,
                       "Revoke an API key")
CREATE_SIGN_IN_LINK = Operation("create_sign_in_link", "POST /sign-in-links", Nothing, access.SignInLink,
                                ("operator", "viewer"), "Make a one-time link into the Console")
# fmt: on
