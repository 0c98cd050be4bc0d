package bucket

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
)

func TestMoveOfAnObjectThatCameBack(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", "test")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "test")
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	for refusals, wantMoved := range map[int32]bool{1: true, copyAttempts: false} {
		var copies, deletes atomic.Int32
		service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch {
			case r.Method == http.MethodDelete:
				deletes.Add(1)
			case r.Method == http.MethodPut && copies.Add(1) <= refusals:
				http.Error(w, "<Error><Code>InvalidArgument</Code></Error>", http.StatusBadRequest)
			case r.Method == http.MethodPut:
				fmt.Fprint(w, "<CopyObjectResult></CopyObjectResult>")
			}
		}))
		defer service.Close()
		b, err := Open(t.Context(), "s3://bucket/prefix?endpoint="+service.URL)
		if err != nil {
			t.Fatal(err)
		}
		if err := b.Move(t.Context(), "a", "b"); (err == nil) != wantMoved || (deletes.Load() == 1) != wantMoved {
			t.Errorf("after %d refusals: %v, and %d deletes", refusals, err, deletes.Load())
		}
	}
}
