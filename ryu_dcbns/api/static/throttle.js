// Throttling, which bounds the dashboard's rendering work and request rate at any event rate.

// After each run, a job waits this multiple of its duration.
const IDLE_RATIO = 4;
// A request may wait many seconds for a controller that is starting, and its result is then soon out of date.
const MAX_IDLE_MS = 4000;

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Coalesces calls into one run of `job` at a time, with a trailing run after the last call. */
export function throttleAsync(job, minDelayMs) {
  let isPending = false;
  let isRunning = false;
  return async () => {
    isPending = true;
    if (isRunning) return;
    isRunning = true;
    while (isPending) {
      // Animation frames stop in a hidden tab, so a hidden dashboard sends no requests.
      await new Promise(requestAnimationFrame);
      isPending = false;
      const startedAt = performance.now();
      await job().catch(reportError);
      await sleep(Math.max(minDelayMs, Math.min(MAX_IDLE_MS, IDLE_RATIO * (performance.now() - startedAt))));
    }
    isRunning = false;
  };
}

export function throttleToFrame(callback) {
  let frame = 0;
  return () => {
    frame ||= requestAnimationFrame(() => {
      frame = 0;
      callback();
    });
  };
}
