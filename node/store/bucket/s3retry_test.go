package bucket

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// openMock returns a bucket whose service is a handler on loopback.
func openMock(t *testing.T, handler http.HandlerFunc) (*s3Bucket, *httptest.Server) {
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
		"AWS_PROFILE": "", "AWS_REGION": "", "AWS_DEFAULT_REGION": "",
	} {
		t.Setenv(name, value)
	}
	service := httptest.NewServer(handler)
	t.Cleanup(service.Close)
	b, err := Open(t.Context(), "s3://bucket/prefix?endpoint="+service.URL)
	if err != nil {
		t.Fatal(err)
	}
	return b.(*s3Bucket), service
}

func TestABucketIsFoundInItsRegion(t *testing.T) {
	for name, c := range map[string]struct {
		status       int
		onlyOnBucket bool
	}{
		"a redirect":                   {http.StatusMovedPermanently, false},
		"a refusal of the signature":   {http.StatusBadRequest, false},
		"a refusal that does not tell": {http.StatusBadRequest, true},
	} {
		t.Run(name, func(t *testing.T) {
			var misdirected atomic.Int32
			var stored atomic.Value
			b, _ := openMock(t, func(w http.ResponseWriter, r *http.Request) {
				if strings.Contains(r.Header.Get("Authorization"), "/eu-central-1/s3/") {
					body, _ := io.ReadAll(r.Body)
					stored.Store(string(body))
					return
				}
				misdirected.Add(1)
				if !c.onlyOnBucket || strings.Trim(r.URL.Path, "/") == "bucket" {
					w.Header().Set(regionHeader, "eu-central-1")
				}
				w.WriteHeader(c.status)
			})
			if err := b.Put(t.Context(), "a", []byte("whole")); err != nil || stored.Load() != "whole" {
				t.Fatalf("stored %q: %v", stored.Load(), err)
			}
			misdirected.Store(0)
			if _, err := b.Stat(t.Context(), "a"); err != nil || misdirected.Load() != 0 {
				t.Errorf("the next request went astray %d times: %v", misdirected.Load(), err)
			}
		})
	}
}

func TestAcceptEncodingIsSentButNotSigned(t *testing.T) {
	b, _ := openMock(t, func(w http.ResponseWriter, r *http.Request) {
		signature, encoding := r.Header.Get("Authorization"), r.Header.Get("Accept-Encoding")
		isLeftOut := strings.Contains(signature, "SignedHeaders=") && !strings.Contains(signature, "accept-encoding")
		if !isLeftOut || encoding != "identity" {
			t.Errorf("%s has Accept-Encoding %q, and the signature %q", r.Method, encoding, signature)
		}
		if r.Header.Get("X-Amz-Copy-Source") != "" {
			fmt.Fprint(w, "<CopyObjectResult></CopyObjectResult>")
		}
	})
	_, getErr := b.Get(t.Context(), "a", 10)
	listErr := b.List(t.Context(), "a/", func(string) error { return nil })
	putErr := b.Put(t.Context(), "a", []byte("x"))
	if err := errors.Join(getErr, listErr, putErr, b.Move(t.Context(), "a", "b")); err != nil {
		t.Error(err)
	}
}

func TestARequestOutlastsARunOfFailures(t *testing.T) {
	const failures = 6
	for name, fail := range map[string]func(http.ResponseWriter){
		"slow down": func(w http.ResponseWriter) {
			http.Error(w, "<Error><Code>SlowDown</Code></Error>", http.StatusServiceUnavailable)
		},
		"too many requests":    func(w http.ResponseWriter) { w.WriteHeader(http.StatusTooManyRequests) },
		"a dropped connection": func(http.ResponseWriter) { panic(http.ErrAbortHandler) },
	} {
		t.Run(name, func(t *testing.T) {
			var tries atomic.Int32
			b, _ := openMock(t, func(w http.ResponseWriter, r *http.Request) {
				if body, _ := io.ReadAll(r.Body); string(body) != "whole" {
					t.Errorf("a try has sent %q", body)
				}
				if tries.Add(1) <= failures {
					fail(w)
				}
			})
			if err := b.Put(t.Context(), "a", []byte("whole")); err != nil || tries.Load() != failures+1 {
				t.Errorf("after %d tries: %v", tries.Load(), err)
			}
		})
	}
}

func TestAnObjectThatIsCutShortIsReadAgain(t *testing.T) {
	var tries atomic.Int32
	b, _ := openMock(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "5")
		fmt.Fprint(w, "whole"[:min(2+tries.Add(1), 5)])
	})
	if data, err := b.Get(t.Context(), "a", 5); err != nil || string(data) != "whole" {
		t.Errorf("got %q: %v", data, err)
	}
	tries.Store(10)
	if _, err := b.Get(t.Context(), "a", 4); err == nil || tries.Load() != 11 {
		t.Errorf("one that is too large was read %d times: %v", tries.Load()-10, err)
	}
}

func TestRepeatsEnd(t *testing.T) {
	var status, tries atomic.Int32
	b, service := openMock(t, func(w http.ResponseWriter, _ *http.Request) {
		tries.Add(1)
		w.WriteHeader(int(status.Load()))
	})
	for _, final := range []int32{http.StatusForbidden, http.StatusNotFound} {
		status.Store(final)
		_, err := b.Stat(t.Context(), "a")
		if n := tries.Swap(0); err == nil || n != 1 || errors.Is(err, fs.ErrNotExist) != (final == http.StatusNotFound) {
			t.Errorf("%d was tried %d times: %v", final, n, err)
		}
	}

	b.timeouts = retryTimeouts{busy: 200 * time.Millisecond, absent: time.Hour}
	status.Store(http.StatusInternalServerError)
	if _, err := b.Stat(t.Context(), "a"); statusOf(err) != http.StatusInternalServerError {
		t.Errorf("a service that always fails: %v", err)
	}

	b.timeouts = retryTimeouts{busy: time.Hour, absent: 200 * time.Millisecond}
	service.Close()
	if _, err := b.Stat(t.Context(), "a"); err == nil || !strings.Contains(err.Error(), "connection refused") {
		t.Errorf("a service that is down: %v", err)
	}
}
