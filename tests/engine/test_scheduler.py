from streamd.engine.scheduling.scheduler import Queue, Scheduler


def offer(scheduler, name, now_s=0.0, *, seconds=0.3, closes=False, live=True):
    scheduler.offer(name, None, int(seconds * 16_000), now_s, closes=closes, live=live)


def batch(scheduler, now_s=2.0, anyone_live=True):
    return [claim.owner for claim in scheduler.next_batch(now_s, anyone_live=anyone_live)]


def test_finals_go_first_and_then_the_longest_waiting():
    scheduler = Scheduler(1, {None: 3})
    for name, now_s in (("a", 0), ("b", 0.1), ("c", 0.2)):
        offer(scheduler, name, now_s)
    offer(scheduler, "final", 0.3, closes=True)
    assert batch(scheduler) == ["final", "a", "b"]


def test_finals_cannot_starve_a_partial():
    scheduler = Scheduler(1, {None: 3})
    offer(scheduler, "old")
    offer(scheduler, "final", 2, closes=True)
    assert batch(scheduler) == ["old", "final"]


def test_free_workers_share_the_streams():
    scheduler = Scheduler(2, {None: 3})
    for name in "abc":
        offer(scheduler, name)
    assert [batch(scheduler), batch(scheduler)] == [["a", "b"], ["c"]]


def test_an_upload_that_is_ahead_comes_last_until_real_time_catches_up():
    scheduler = Scheduler(1, {None: 1})
    offer(scheduler, "upload", seconds=10, live=False)
    assert batch(scheduler, 0) == ["upload"]
    scheduler.finish(Queue.LONG_BACKGROUND, 0, 1)
    offer(scheduler, "upload", 1, seconds=10, live=False)
    offer(scheduler, "live", 2)
    assert batch(scheduler, 2) == ["live"]
    scheduler.finish(Queue.PARTIAL, 2, 3)
    offer(scheduler, "live", 6)
    assert batch(scheduler, 6) == ["upload"]


def test_long_steps_leave_a_worker_while_anyone_speaks():
    scheduler = Scheduler(2, {None: 1})
    for name in "ab":
        offer(scheduler, name, seconds=10, live=False)
    assert [batch(scheduler), batch(scheduler), batch(scheduler, anyone_live=False)] == [["a"], [], ["b"]]


def test_a_long_step_does_not_hold_up_short_ones():
    scheduler = Scheduler(1, {None: 3})
    offer(scheduler, "a")
    offer(scheduler, "long", 1, seconds=10)
    offer(scheduler, "b", 2)
    assert batch(scheduler) == ["a", "b"]
