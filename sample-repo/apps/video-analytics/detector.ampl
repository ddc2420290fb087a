# How many detectors does it take to empty the queue in time?

param queued_frames;            # no value: the metric of this name
param frames_per_second := 10;  # what one detector gets through
param drain_seconds := 30;      # how long a frame may wait

var detector.replicas integer >= 1, <= 12;

subject to drain_in_time:
    frames_per_second * drain_seconds * detector.replicas >= queued_frames;

minimize detectors: detector.replicas;
