# How many detectors, how large, and in which tier?
#
# The cloud runs the full network and finds the most. The edge runs a smaller one, on machines that
# are paid for anyway. So frames go to the cloud as far as the budget allows.

param queued_frames;          # no value: the metric of this name
param budget := 0.45;         # an hour, for all the nodes that this application uses
param drain_seconds := 30;    # how long a frame may wait

set TIERS := {'cloud', 'edge'};
param frames_per_core_second {TIERS};
param recall {TIERS};         # the share of what is in a frame that a detector finds

# Sizes come in steps, since every change of size restarts the pods.
var detector.cloudWorkers.count integer >= 1, <= 6;
var detector.cloud.cpu in 1 .. 3 by 0.5;
var detector.cloud.memory >= 1024 * detector.cloud.cpu, <= 4096;

var detector.edgeWorkers.count integer >= 0, <= 4;
var detector.edge.cpu in 0.5 .. 1.5 by 0.5;
var detector.edge.memory >= 512 * detector.edge.cpu, <= 1024;

param cores {t in TIERS} =
    if t = 'cloud' then detector.cloudWorkers.count * detector.cloud.cpu
    else detector.edgeWorkers.count * detector.edge.cpu;

# The frames that each tier gets through in time.
var frames {t in TIERS} >= 0, <= frames_per_core_second[t] * drain_seconds * cores[t];

subject to only_what_is_queued: sum {t in TIERS} frames[t] <= queued_frames;
subject to within_budget: stowage.cost <= budget;

# 1 if every frame is looked at in time, and nothing in it is missed.
maximize throughput: sum {t in TIERS} recall[t] * frames[t] / max(queued_frames, 1);
minimize cost: stowage.cost;
minimize footprint: sum {t in TIERS} cores[t];

data;

param:  frames_per_core_second  recall :=
cloud   10                      1
edge     6                      0.8 ;
