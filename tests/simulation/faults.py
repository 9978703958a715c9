"""The faults that strike at a time of their own. Each is counted only if it finds something to strike."""

import signal
from functools import partial

from kafkasup.shared.ipc.pauses import Pauses
from tests.simulation.instructions import Operator
from tests.simulation.process import Step

_MOST_PARTITIONS = 8
_LOANS_STRUCK = 0.03
_CORE_CALLS = (
    *["settle"] * 4,
    "take",
    "tick",
    "admit",
    "open",
    "close",
    "checkpoint",
    "confirm",
    "delivered",
    "acknowledged",
)


class Faults:
    """Each seed leaves out half of the kinds, or more. With all at once, the harsh ones would hide the others."""

    def __init__(self, world):
        self._world, self._scheduler, self._random = world, world.scheduler, world.scheduler.random
        self._operator = Operator(world)
        weights, share = self.kinds(), self._random.choice((0.2, 0.5))
        self._weights = {kind: weight for kind, weight in weights.items() if self._random.random() < share} or weights
        self._per_s = self._random.choice((0.2, 0.5, 3) if world.scenario.sharers else (1, 3, 8))
        self._steps = [each for each in Step if each is not Step.LINK or world.scenario.sharers]
        self._is_over = False
        world.history.on_loan = self._strike_at_a_loan
        self._scheduler.after(self._random.random(), self._strike)

    def kinds(self):
        """With how often each strikes."""
        return {
            self._kill: 4,
            self._kill_at_a_step: 10,
            self._freeze: 3,
            self._freeze_at_a_step: 3,
            self._cut_off: 2,
            self._outlast_a_session: 5,
            self._evict: 4,
            self._kill_parent: 1,
            self._lose_host: 1,
            self._stop_host: 1,
            self._scale: 3,
            self._reload: 3,
            self._pause: 3,
            self._stop_broker: 1,
            self._cut_log: 3,
            self._age_out: 1,
            self._add_partition: 0.5,
            self._service_outage: 2,
            self._break_core: 2,
            self._seek: 2,
            self._skip: 2,
            self._skip_all_failing: 1,
        }

    def end(self):
        """What is under way still takes its time."""
        self._is_over = True
        for process in self._processes():
            process.clear_traps()

    def _strike(self):
        if not self._is_over:
            self._random.choices(list(self._weights), list(self._weights.values()))[0]()
            # Often the next comes while the workers are still dealing with this one.
            per_s = self._random.choice((self._per_s / 2, self._per_s / 2, 30))
            self._scheduler.after(self._random.expovariate(per_s), self._strike)

    def _strike_at_a_loan(self, borrower, owner):
        """Loans take up too little of a storm to be met by chance."""
        if self._is_over or self._random.random() > _LOANS_STRUCK:
            return
        who, process = self._random.choice((("borrower", borrower), ("lender", owner)))

        def strike():
            if process.code is None and not self._is_over:
                kill, freeze = partial(self._kill, process, f"{who} killed"), partial(self._freeze, process)
                self._random.choice((kill, kill, kill, freeze, self._pause, self._reload, self._scale))()

        self._scheduler.after(self._random.choice((0, 0.001, 0.02)) * self._random.random(), strike)

    def _processes(self):
        return [child for host in self._world.hosts for child in host.children]

    def _one_of(self, candidates):
        return self._random.choice(candidates) if candidates else None

    def _process(self):
        return self._one_of(self._processes())

    def _host(self):
        return self._one_of([host for host in self._world.hosts if host.is_running])

    def _log(self):
        return self._one_of(list(self._world.broker.logs.values()))

    def _duration_s(self):
        """Mostly short, and otherwise on either side of a session."""
        return self._random.choice((0.03, 0.1, 0.1, 0.3, 0.8, 1.6)) * self._world.scenario.session_s * self._jitter()

    def _jitter(self):
        return self._random.uniform(0.5, 1.2)

    def _kill(self, process=None, name="kill while it waits"):
        if process := process or self._process():
            self._world.count(name, about=process)
            process.end(-signal.SIGKILL)

    def _kill_at_a_step(self):
        if process := self._process():
            step = self._random.choice((Step.JOURNAL, Step.JOURNAL, *self._steps))
            process.set_trap(step, self._random.randint(1, 20), partial(self._kill, process, f"kill at {step.value}"))

    def _freeze(self, process=None):
        if process := process or self._process():
            self._world.count("freeze", about=(process, seconds := self._duration_s()))
            process.freeze(seconds)

    def _freeze_at_a_step(self):
        if process := self._process():
            process.set_trap(self._one_of(self._steps), self._random.randint(1, 20), partial(self._freeze, process))

    def _cut_off(self, process=None, seconds=None):
        def mend():
            process.network.cuts -= 1

        if process := process or self._process():
            seconds = seconds or self._duration_s()
            self._world.count("worker cut off from the broker", about=(process, seconds))
            process.network.cuts += 1
            self._scheduler.after(seconds, mend)

    def _outlast_a_session(self):
        """For a worker that is at work, so that it has something to lose."""
        if (calls := self._world.history.calls) and (owner := calls[-1].tenure.process).code is None:
            self._cut_off(owner, self._world.scenario.session_s * self._random.uniform(1.2, 1.5))

    def _evict(self):
        """Not where outputs go with no transaction: only a session's length keeps a stale owner's in order."""
        scenario, group = self._world.scenario, self._world.broker.group
        at_work = [name for name, own in group.members.items() if own.assignment and not own.is_waiting]
        if at_work and self._world.broker.is_up and (scenario.modes == (True,) or not scenario.sends):
            self._world.count("member removed from the group", about=(name := self._one_of(at_work)))
            group.evict(name)

    def _kill_parent(self):
        if host := self._host():
            self._world.count("parent killed", about=host.name)
            host.kill(self._duration_s())

    def _lose_host(self):
        if host := self._host():
            self._world.count("host lost", about=host.name)
            host.kill(self._duration_s(), loses_run_dir=True)

    def _stop_host(self):
        if host := self._host():
            self._world.count("host stopped", about=host.name)
            host.stop(self._duration_s())

    def _scale(self):
        if host := self._host():
            self._world.count("scale", about=host.name)
            most = max(3, *self._world.scenario.sharers, 0)
            counts = [n for n in (most - 2, most - 1, most) if n != len(host.fleet.wanted())]
            host.fleet.scale(None, self._one_of(counts), "a fault")

    def _reload(self):
        if (host := self._host()) and not host.replacements.is_reloading:
            host.replacements.ask_for_reload()

    def _pause(self):
        def resume():
            run_dir.pauses = Pauses(run_dir.pauses.group)

        if host := self._host():
            run_dir, (topic, number) = host.run_dir, self._log().which
            run_dir.pauses = run_dir.pauses.adding(topic, [number])
            self._scheduler.after(0.3 + self._duration_s(), resume)

    def _stop_broker(self):
        self._world.count("broker down", about=(seconds := self._duration_s()))
        self._world.broker.stop()
        self._scheduler.after(seconds, self._world.broker.start)

    def _cut_log(self):
        log = self._log()
        gone = log.elect(max(log.first, log.end - self._random.choice((0, 1, 5, 30))))
        self._world.count("log cut" if gone else "new leader with the whole log", about=(log.which, log.end))
        self._world.history.gone(gone)

    def _age_out(self):
        log = self._log()
        gone = log.age_out(max(log.first, log.end - self._random.choice((0, 5, 30))))
        self._world.note("{} now starts at {}", log.which, log.first)
        self._world.count("unfinished records aged out", not self._world.history.done.issuperset(gone))
        self._world.history.gone(gone)

    def _add_partition(self):
        if len(self._world.broker.logs) < _MOST_PARTITIONS:
            self._world.count("partition added")
            self._world.broker.add_partition(self._log().which[0])

    def _break_core(self):
        if worker := self._one_of([each for host in self._world.hosts for each in host.boards if each.code is None]):
            worker.break_core(self._random.choice(_CORE_CALLS), is_made=self._random.random() < 0.5)

    def _seek(self):
        self._operator.seek(self._log())

    def _skip(self):
        self._operator.skip(self._log())

    def _skip_all_failing(self):
        self._operator.skip_all_failing(self._log())

    def _service_outage(self):
        self._world.service.go_down(self._random.choice((ConnectionError, RuntimeError)), self._duration_s())
