package capacity

import (
	"math"
	"runtime"
	"testing"
	"time"
)

func TestAQuotaIsTheNodesCPUs(t *testing.T) {
	var meter cpuMeter
	now := time.Now()
	if all, free := meter.within(math.MaxInt64, 900, time.Hour, now); all != int64(runtime.NumCPU())*1000 || free != 900 {
		t.Errorf("with no quota, %d of %d are free", free, all)
	}
	if all, free := meter.within(750, 900, time.Hour+time.Second, now.Add(2*time.Second)); all != 750 || free != 250 {
		t.Errorf("with half a CPU in use, %d of %d are free", free, all)
	}
}
