package booking

import (
	"errors"
	"testing"
)

func TestAnIsolateGetsLessAsTheAgentFills(t *testing.T) {
	const isolateBytes = 64 << 20
	for others, most := range map[int]int{0: isolateBytes, MaxAgentBytes / 2: FairBytes, MaxAgentBytes: assuredBytes} {
		budget := &Budget{MaxIsolateBytes: isolateBytes, ErrIsolateFull: errors.New("own"), ErrAgentFull: errors.New("all")}
		_ = budget.Book(&Share{}).Add(others) // which counts all the same
		own := budget.Book(&Share{})
		if within, beyond := own.Add(most), own.Add(1); within != nil || beyond == nil {
			t.Errorf("beside %d bytes, %d give %v, and one more gives %v", others, most, within, beyond)
		}
		own.Release()
		own.Release()
		if budget.Held() != int64(others) {
			t.Errorf("%d bytes are left of %d", budget.Held(), others)
		}
	}
}
