"""Time, chance, processes and the bus."""

import contextlib
import contextvars
import heapq
import itertools
import random
import sys
import uuid
import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass

from wharfinger.common.bus.interface import HOSTS, REPLIES, REPORTS, answer_call, read_casts, read_reply
from wharfinger.common.bus.sender import encode_batches
from wharfinger.common.bus.subscription import Subscription
from wharfinger.common.concurrency.actor import TICK_SECONDS
from wharfinger.common.db.clock import SYNC_SECONDS, Clock
from wharfinger.common.errors import Unreachable
from wharfinger.common.protocol.directions import decode, encode
from wharfinger.common.protocol.messages import Call, Outcome, Reply
from wharfinger.common.sizes import BATCH_BYTES
from wharfinger.compute.report_batching import ResultBatch

LONGEST_DELAY = 40.0
CHECK_BINDINGS_SECONDS = 5.0
# Far less than real servers take, so that a few large items reach it.
LARGEST_PACKET = BATCH_BYTES * 5 // 4


class Crash(BaseException):
    """kill -9. It is no Exception, so the product cannot catch it."""


_REPLIES = contextvars.ContextVar("replies", default=None)


class Violation(AssertionError):
    pass


def require(holds, complaint):
    if not holds:
        raise Violation(complaint)


@dataclass
class FaultRates:
    """The chance of each fault, at each opportunity."""

    loss: float = 0.0
    repeat: float = 0.0
    delay: float = 0.0
    crash: float = 0.0
    database: float = 0.0
    neighbour: float = 0.0
    proxy: float = 0.0
    link: float = 0.0
    disk: float = 0.0


class World:
    def __init__(self, seed, trace=False):
        sys.audit("tests.simulator.start")
        self.seed, self.random = seed, random.Random(seed)
        self.now = self.began = 1_800_000_000.0
        # How far each clock is ahead of the true time: a process's by its name, and that of the databases.
        self.skews = Counter()
        self.fault_rates = FaultRates()
        self.counts = Counter()
        self.fingerprint = 0
        # Set by whatever may have changed the API database or a host.
        self.changed = False
        # The hosts and servers whose guests' files have changed since they were last checked.
        self.touched = set()
        self.after_step = lambda: None
        # Called with the name of each point at which a process could die; true to kill it there.
        self.crash_plan = lambda point: False
        # Called with each order and report that is cast; true to lose it.
        self.loss_plan = lambda message: False
        # Called with the reply to each call, before the caller has it.
        self.after_call = lambda reply: None
        # Called with the name of each point at which a process could hang, while `running` is that process's Life.
        self.hang_point = lambda point: None
        self.running = None
        self._too_large = None
        self._trace = trace
        self._agenda = []
        self._order = itertools.count()

    @property
    def database_now(self):
        return self.now + self.skews["databases"]

    def touch(self, host_name, server_id):
        self.touched.add((host_name, server_id))
        self.changed = True

    def new_id(self):
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))

    def chance(self, fault):
        happens = self.random.random() < getattr(self.fault_rates, fault)
        self.counts[fault] += happens
        return happens

    def latency(self):
        return self.random.uniform(0, LONGEST_DELAY) if self.chance("delay") else self.random.uniform(0.001, 0.03)

    def after(self, seconds, action):
        heapq.heappush(self._agenda, (self.now + seconds, next(self._order), action))

    def run(self, seconds):
        end = self.now + seconds
        while self._agenda and self._agenda[0][0] <= end:
            self.now, _, action = heapq.heappop(self._agenda)
            action()
            self.counts["steps"] += 1
            require(not self._too_large, self._too_large)
            if self.changed:
                self.changed = False
                self.after_step()
        # A process that hangs in a step runs the world from within it.
        self.now = max(self.now, end)

    def measure(self, what, size):
        """The complaint waits for the end of the step, where the product cannot catch it."""
        if size > LARGEST_PACKET:
            self._too_large = f"A {what} of {size} bytes is too large."

    def crash_point(self, point):
        self.hang_point(point)
        if self.crash_plan(point) or self.chance("crash"):
            raise Crash(point)

    def log(self, text):
        line = f"{self.now - self.began:8.3f} {text}"
        self.fingerprint = zlib.crc32(line.encode(), self.fingerprint)
        if self._trace:
            print(line)


class Process:
    """A daemon, started again whenever it dies. `build(life)` makes its actor, or returns None if it has none."""

    def __init__(self, world, name, build):
        self.world, self.name, self._build = world, name, build
        self.life = None
        self.start()

    def start(self):
        if self.life is None:
            self.life = life = Life(self)
            life.actor = self._build(life)
            if life.actor:
                life.later(0, life.tick)

    def kill(self, why, back_after=None):
        if self.life:
            self.world.log(f"{self.name} dies {why}")
            self.world.counts["deaths"] += 1
            life, self.life = self.life, None
            for close in life.closers:
                close()
            self.world.after(self.world.random.uniform(0.1, 4) if back_after is None else back_after, self.start)


class Life:
    """One run of a process: its Runtime, and the workers too."""

    def __init__(self, process):
        self.process, self.world = process, process.world
        self.actor = None
        self.closers = []
        self._inbox = []
        # While it is frozen, what it will do when it thaws.
        self.backlog = None
        self.has_prefetched = False
        self._clock = None
        self._carried_out = set()
        # A job that blocks sets this to the time that it takes.
        self.job_seconds = 0

    @property
    def alive(self):
        return self.process.life is self

    def later(self, seconds, action):
        self.world.after(seconds, lambda: self.attempt(action))

    def attempt(self, action):
        if self.backlog is not None:
            self.backlog.append(action)
            return
        outer, self.world.running = self.world.running, self
        try:
            if self.alive:
                action()
        except Crash as crash:
            self.process.kill(str(crash))
        except Unreachable:
            pass
        finally:
            self.world.running = outer

    def start(self, actor):
        self.actor = actor

    def stop(self):
        pass

    def tick(self):
        self.later(TICK_SECONDS, self.tick)
        self.actor.tick()

    def now(self):
        return self._clock.now() if self._clock else self._wall()

    def set_clock(self):
        if self._clock:
            self._clock.set()

    def follow_clock(self, database):
        def keep_set():
            self.later(SYNC_SECONDS, keep_set)
            self._clock.set()

        self._clock = Clock(database.ask_time, self._wall, lambda: self.world.now)
        self.later(SYNC_SECONDS, keep_set)

    def _wall(self):
        return self.world.now + self.world.skews[self.process.name]

    def new_id(self):
        return self.world.new_id()

    def post(self, items):
        if not self._inbox:
            self.later(self.world.random.uniform(0, 0.02), self._handle)
        self._inbox += items

    def workers(self, name, count):
        return self

    def submit(self, job):
        def run():
            self.job_seconds = 0
            result = job()
            if isinstance(result, ResultBatch):
                self._check_carried_out_once(result.results)
            if result is not None:
                self.later(self.job_seconds + self.world.latency() / 4, lambda: self.post([result]))

        self.later(self.world.latency() / 4, run)

    def fail(self, reason):
        raise Violation(f"{self.process.name} gave up: {reason}")

    def _check_carried_out_once(self, results):
        """Only a restart excuses a repeat. A destroy may be repeated, until the host sees what became of its node."""
        for order in (result.order for result in results if result.outcome not in (None, Outcome.GONE)):
            key = order.claim_id, order.epoch
            require(key not in self._carried_out, f"{self.process.name} has carried out {_summary(order)} twice.")
            self._carried_out.add(key)

    def _handle(self):
        items, self._inbox = self._inbox, []
        self.actor.handle(items)


class Broker:
    def __init__(self, world):
        self.world = world
        self.listeners = defaultdict(list)
        # The names of processes and buses that are cut off.
        self.cut = set()
        # The queues that no message reaches until a listener binds them again.
        self.unbound = set()
        # By host name. What a host casts is signed only here, so that a test can still read or change it.
        self.signers = {}

    def delete_exchange(self, url):
        """Orders reach a host's queue without a binding."""
        self.unbound |= {(bus, topic) for bus, topic in self.listeners if bus == url and not topic.startswith(HOSTS)}

    def has_listener(self, url, topic):
        lives = (life for life, _, _ in self.listeners[url, topic])
        return any(life.alive and life.backlog is None and life.process.name not in self.cut for life in lives)

    def pick(self, url, topic):
        listeners = self.listeners[url, topic] = [entry for entry in self.listeners[url, topic] if entry[0].alive]
        reachable = [entry for entry in listeners if not {url, entry[0].process.name} & self.cut]
        # A frozen listener is given one message, and no more while there is another to take them.
        reachable = [entry for entry in reachable if not entry[0].has_prefetched] or reachable
        if not reachable or (url, topic) in self.unbound:
            return None
        chosen = self.world.random.choice(reachable)
        chosen[0].has_prefetched = chosen[0].backlog is not None
        return chosen

    def cast(self, sender, url, topic, messages):
        signer = self.signers.get(sender)
        for batch in encode_batches(messages):
            self._publish(sender, url, topic, encode([signer.sign(batch)]) if signer else batch)

    def _publish(self, sender, url, topic, batch):
        world = self.world
        world.measure("cast", len(batch))
        if {url, sender} & self.cut or world.chance("loss"):
            return

        def deliver():
            if (listener := self.pick(url, topic)) and listener[1]:
                listener[0].attempt(lambda: listener[1](read_casts(topic, batch)))

        for _ in range(1 + world.chance("repeat")):
            world.after(world.latency(), deliver)


class Bus:
    def __init__(self, broker, life, url):
        self._broker, self._life, self._url = broker, life, url.rpartition("/")[2]
        self._name = life.process.name
        self._receive_replies = None

    def cast(self, topic, messages):
        if messages and isinstance(messages[0], Call):
            self._call_host(topic, *messages)
            return
        if (replies := _REPLIES.get()) is not None:
            replies += [reply for signed in messages for reply in decode(signed.batch, Reply, topic)]
            return
        world = self._broker.world
        telling = [item for item in messages if type(item).__name__ in ("Order", "Report", "HostState")]
        for message in telling:
            world.log(f"{self._name} casts {_summary(message)}")
        if telling:
            world.crash_point("before a cast")
        lost = [message for message in telling if world.loss_plan(message)]
        self._broker.cast(self._name, self._url, topic, [message for message in messages if message not in lost])

    def backlog(self):
        return 0

    def call(self, topic, query, timeout):
        return read_reply(topic, self._exchange(topic, encode([query])))

    def _call_host(self, topic, call):
        """One thread cannot wait for the Reply, so it comes at once. An empty one stands for a timeout."""
        answer = encode([])
        if self._broker.has_listener(self._url, REPORTS):
            with contextlib.suppress(Unreachable):
                answer = self._exchange(topic, call.query, call)
        self._receive_replies([Reply(host_id=topic.partition(".")[2], id=call.id, reply_to="", answer=answer)])

    def _exchange(self, topic, query, call=None):
        world = self._broker.world
        listener = self._broker.pick(self._url, topic)
        if (
            listener is None
            or listener[0].backlog is not None
            or self._name in self._broker.cut
            or world.chance("loss")
        ):
            raise Unreachable("The call was lost.")
        reply = _reply_to(call, listener[1]) if call and not listener[2] else answer_call(topic, listener[2], query)
        world.after_call(read_reply(topic, reply))
        world.crash_point("during a call")
        if world.chance("loss"):
            raise Unreachable("The reply was lost.")
        return reply

    def listen(self, topic, receive=None, answer=None):
        if topic.startswith(REPLIES):
            self._receive_replies = receive
            return
        broker, addresses = self._broker, sorted({topic, self.own_topic(topic)})

        def bind():
            broker.unbound -= {(self._url, address) for address in addresses}

        def check():
            self._life.later(CHECK_BINDINGS_SECONDS, check)
            if not {self._url, self._name} & broker.cut:
                subscription.check()

        for address in addresses:
            broker.listeners[self._url, address].append((self._life, receive, answer))
        bind()
        subscription = Subscription(addresses, lambda address: (self._url, address) not in broker.unbound, bind)
        self._life.later(CHECK_BINDINGS_SECONDS, check)

    def own_topic(self, topic):
        return topic if "." in topic else f"{topic}.{self._name}"

    def close(self):
        pass


def _reply_to(call, receive):
    """A whole compute daemon answers with a cast, which is caught here."""
    token = _REPLIES.set(replies := [])
    try:
        receive([call])
    finally:
        _REPLIES.reset(token)
    return replies[0].answer if replies else encode([])


def _summary(message):
    match type(message).__name__:
        case "Order":
            return f"{message.action['kind']} {message.server_id[:8]}/{message.claim_id[:8]} epoch {message.epoch}"
        case "Report":
            state = f"epoch {message.epoch} serial {message.serial} {message.outcome} {message.power}"
            return f"report {message.server_id[:8]}/{message.claim_id[:8]} {state}"
    return f"host {message.host_id[:8]} {'up' if message.up else 'down'}"
