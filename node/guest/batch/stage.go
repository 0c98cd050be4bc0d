package batch

import (
	"cmp"
	"context"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/guest/spawn"
	"skerry.dev/skerry/node/guest/usage"
	"skerry.dev/skerry/proto/guestpb"
)

// maxSampleGap is how long a stage can be over its CPU time or memory unseen. These are sampled because
// gVisor's cgroups enforce neither.
const maxSampleGap = 10 * time.Millisecond

// A run is a stage that has been started.
type run struct {
	stage   guestpb.Stage
	spawner *spawn.Spawner
	process *spawn.Process
	began   time.Time
	// These are the whole sandbox's, from before the start.
	cpuBefore    time.Duration
	memoryBefore int64

	result guestpb.StageResult
}

func (s Service) runStage(ctx context.Context, stage guestpb.Stage, env []string) (none guestpb.StageResult, _ error) {
	streams, err := openStreams(stage.OutputBytes)
	if err != nil {
		return none, err
	}
	defer streams.close()
	cmd := &exec.Cmd{
		Path:        stage.Args[0],
		Args:        stage.Args,
		Env:         append(user.Environ(), env...),
		Dir:         workDir,
		SysProcAttr: &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user.UID, Gid: user.GID}},
	}
	streams.attach(cmd)

	r := &run{stage: stage, spawner: s.Spawner}
	r.cpuBefore, err = s.Spawner.CPUTime()
	if err != nil {
		return none, err
	}
	r.memoryBefore, err = usage.AnonymousBytes()
	if err != nil {
		return none, err
	}
	r.process, err = s.Spawner.Start(cmd)
	if err != nil {
		return none, err
	}
	r.began = time.Now()
	streams.start(stage.Stdin)
	r.watch(ctx, streams)

	r.process.KillTree() // also what it has left running, which would keep the pipes open
	status := r.process.Wait()
	streams.finish(&r.result)
	r.result.Shortage = r.process.Shortage()
	if status.Signaled() {
		r.result.Signal = int(status.Signal())
		r.result.SignalName = unix.SignalName(status.Signal())
	} else {
		r.result.ExitCode = status.ExitStatus()
	}
	return r.result, nil
}

// watch returns once the program has exited or is over a limit, or ctx has ended.
func (r *run) watch(ctx context.Context, streams *streams) {
	exited := make(chan struct{})
	go func() {
		r.process.Wait()
		close(exited)
	}()
	// The first samples come sooner, or a short program would have none.
	for gap := time.Millisecond; ; gap = min(2*gap, maxSampleGap) {
		r.sample()
		r.result.Exceeded = cmp.Or(streams.exceeded(), r.result.Exceeded)
		if r.result.Exceeded != "" {
			return
		}
		select {
		case <-time.After(gap):
		case <-ctx.Done():
			return
		case <-exited:
			r.sample()
			return
		}
	}
}

func (r *run) sample() {
	result := &r.result
	result.WallTime = time.Since(r.began)
	result.MemoryBytes = max(result.MemoryBytes, r.memoryNow())
	if used, err := r.spawner.CPUTime(); err == nil { // it has been read once, so the next sample will do
		result.CPUTime = used - r.cpuBefore
	}
	switch {
	case r.stage.MemoryBytes > 0 && result.MemoryBytes > r.stage.MemoryBytes:
		result.Exceeded = guestpb.LimitMemory
	case result.CPUTime > r.stage.CPUTime:
		result.Exceeded = guestpb.LimitCPUTime
	case result.WallTime > r.stage.WallTime:
		result.Exceeded = guestpb.LimitWallTime
	}
}

// memoryNow takes the lesser of two figures that both count too much. The processes' own has their
// programs' files, which is 100 MB for Node.js. The sandbox's growth has the files that they write, and
// the daemon's own changes, which make it meaningless when it is small.
func (r *run) memoryNow() int64 {
	const noise = 1 << 20
	resident := r.process.ResidentBytes()
	if resident <= max(r.result.MemoryBytes, noise) { // the other figure costs more
		return resident
	}
	anonymous, _ := usage.AnonymousBytes() // as for the CPU time
	return min(resident, max(anonymous-r.memoryBefore, noise))
}
