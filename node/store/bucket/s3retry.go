package bucket

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// A pause makes thousands of requests, so with a fixed number of tries one of them would often
// run out. A request is repeated for a time instead.

const (
	// A try has tryTimeout, and time for its bytes at slowestRate a second.
	tryTimeout  = 30 * time.Second
	slowestRate = 256 << 10

	firstBackoff = 50 * time.Millisecond
	maxBackoff   = 2 * time.Second

	regionHeader = "X-Amz-Bucket-Region"
)

// retryTimeouts say how long a request is repeated, from its first failure.
type retryTimeouts struct {
	// busy is for a service that throttles, fails or drops requests.
	busy time.Duration
	// absent is for one that cannot be reached. It is short, since a sandbox may be frozen meanwhile.
	absent time.Duration
}

var defaultRetryTimeouts = retryTimeouts{busy: time.Minute, absent: 8 * time.Second}

var (
	errNoCredentials = errors.New("no S3 credentials were found")
	errCutShort      = errors.New("the object was cut short")
)

// forError returns zero for an error that a repeat would meet again.
func (t retryTimeouts) forError(err error) time.Duration {
	network, isNetwork := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(err, errNoCredentials), isNetwork && network.Op == "dial":
		return t.absent
	case errors.Is(err, errCutShort),
		errors.Is(err, context.DeadlineExceeded),
		statusOf(err) == http.StatusTooManyRequests,
		retry.IsErrorRetryables(retry.DefaultRetryables).IsErrorRetryable(err) == aws.TrueTernary:
		return t.busy
	}
	return 0
}

// A try is one attempt at a request. It passes inRegion to the client.
type try func(ctx context.Context, inRegion func(*s3.Options)) error

// repeat makes a request that moves at most size bytes. It may take effect more than once.
func (b *s3Bucket) repeat(ctx context.Context, size int64, attempt try) error {
	var firstFailure time.Time
	redirected := false
	for backoff := firstBackoff; ; backoff = min(2*backoff, maxBackoff) {
		region := *b.region.Load()
		err := b.tryOnce(ctx, size, region, attempt)
		if err == nil || ctx.Err() != nil {
			return err
		}
		if !redirected && b.learnRegion(ctx, region, err) {
			redirected = true
			continue
		}
		if firstFailure.IsZero() {
			firstFailure = time.Now()
		}
		if time.Since(firstFailure) >= b.timeouts.forError(err) {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w, after: %w", ctx.Err(), err)
		case <-time.After(backoff/2 + rand.N(backoff/2)):
		}
	}
}

func (b *s3Bucket) tryOnce(ctx context.Context, size int64, region string, attempt try) error {
	ctx, cancel := context.WithTimeout(ctx, tryTimeout+time.Duration(size/slowestRate)*time.Second)
	defer cancel()
	// The request would do this too, but its error would not show whose fault it was.
	if _, err := b.credentials.Retrieve(ctx); err != nil {
		return fmt.Errorf("%w: %w", errNoCredentials, err)
	}
	return attempt(ctx, func(o *s3.Options) { o.Region = region })
}

// learnRegion reports whether a request has failed since the bucket is in another region than
// the one that was tried. Later requests then go there.
func (b *s3Bucket) learnRegion(ctx context.Context, tried string, refusal error) bool {
	status := statusOf(refusal)
	if status != http.StatusMovedPermanently && status != http.StatusBadRequest {
		return false
	}
	region := regionIn(refusal)
	if region == "" { // of all replies, only those to HeadBucket are sure to name it
		err := b.tryOnce(ctx, 0, tried, func(ctx context.Context, inRegion func(*s3.Options)) error {
			_, err := b.client.HeadBucket(ctx, &s3.HeadBucketInput{Bucket: &b.name}, inRegion)
			return err
		})
		region = regionIn(err)
	}
	if region == "" || region == tried {
		return false
	}
	b.region.Store(&region)
	return true
}

// statusOf returns zero if there was no response.
func statusOf(err error) int {
	if refusal, ok := errors.AsType[*awshttp.ResponseError](err); ok {
		return refusal.HTTPStatusCode()
	}
	return 0
}

func regionIn(err error) string {
	if refusal, ok := errors.AsType[*awshttp.ResponseError](err); ok {
		return refusal.Response.Header.Get(regionHeader)
	}
	return ""
}
