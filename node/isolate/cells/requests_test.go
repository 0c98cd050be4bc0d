package cells

import (
	"net/http"
	"strings"
	"testing"
)

func TestWaitingCellsShareABoundedMemory(t *testing.T) {
	inBubble(t, func(f *fixture) {
		earlier := requestsBudget.Book(&f.requests)
		check(f.T, earlier.Add(maxRequestsBytes-5000))
		large := object{"code": strings.Repeat("x", 3000)}
		first := f.start(large)
		status, text := f.call("POST /execute", large)
		equal(f.T, status, http.StatusTooManyRequests)
		f.contains(text, "128 MiB")

		f.turn("cell").endCell()
		first.succeeded()
		second := f.start(large)
		f.turn("cell").endCell()
		second.succeeded()
		earlier.Release()
		equal(f.T, requestsBudget.Held(), int64(0))
	})
}
