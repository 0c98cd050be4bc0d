package bucket

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go/logging"
)

const (
	// answerTimeout bounds one attempt's wait for a response.
	answerTimeout = 10 * time.Second

	copyAttempts = 8
	// maxDeletes is how many objects S3 deletes in one request.
	maxDeletes = 1000
)

// An s3Bucket is the part of a real bucket under one prefix.
type s3Bucket struct {
	client       *s3.Client
	credentials  aws.CredentialsProvider
	name, prefix string
	region       atomic.Pointer[string] // a guess, until the service corrects it
	timeouts     retryTimeouts
}

// openS3 finds credentials as AWS's own tools do.
func openS3(ctx context.Context, location string) (Bucket, error) {
	const form = "an S3 store is s3://BUCKET/PREFIX, with the optional parameters endpoint and region"
	u, err := url.Parse(location)
	if err != nil || u.Host == "" {
		return nil, errors.New(form)
	}
	if u.User != nil {
		return nil, errors.New("give S3 credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, not in the URL")
	}
	query := u.Query()
	for name := range query {
		if name != "endpoint" && name != "region" {
			return nil, fmt.Errorf("%s, not %.40q", form, name)
		}
	}
	client := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
		t.MaxIdleConnsPerHost = 64
		t.ResponseHeaderTimeout = answerTimeout
	})
	cfg, err := config.LoadDefaultConfig(ctx, config.WithHTTPClient(client), config.WithLogger(logging.Nop{}))
	if err != nil {
		return nil, fmt.Errorf("reading the AWS configuration: %w", err)
	}
	b := &s3Bucket{
		credentials: cfg.Credentials, timeouts: defaultRetryTimeouts,
		name: u.Host, prefix: strings.TrimLeft(strings.TrimRight(u.Path, "/")+"/", "/"),
	}
	b.region.Store(new(cmp.Or(query.Get("region"), cfg.Region, "us-east-1")))
	b.client = s3.NewFromConfig(cfg, func(o *s3.Options) {
		o.HTTPSignerV4 = portableSigner{o.HTTPSignerV4}
		// The client's own second attempt corrects for a wrong clock. Further ones are ours.
		o.RetryMaxAttempts = 2
		o.Retryer = retry.NewStandard(func(s *retry.StandardOptions) {
			s.MaxBackoff = firstBackoff
			s.RateLimiter = ratelimit.None
		})
		if endpoint := query.Get("endpoint"); endpoint != "" {
			o.BaseEndpoint = &endpoint
			o.UsePathStyle = true
		}
		// Objects carry their own checksums, and not every service knows AWS's.
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	})
	return b, nil
}

func (b *s3Bucket) String() string { return "s3://" + b.name + "/" + b.prefix }

func (b *s3Bucket) Remote() bool { return true }

func (b *s3Bucket) key(name string) *string { return new(b.prefix + name) }

// request makes a call that has no body, and makes a missing object fs.ErrNotExist.
func request[In, Out any](
	ctx context.Context, b *s3Bucket, call func(context.Context, *In, ...func(*s3.Options)) (*Out, error), in *In,
) (*Out, error) {
	var out *Out
	err := b.repeat(ctx, 0, func(ctx context.Context, inRegion func(*s3.Options)) (err error) {
		out, err = call(ctx, in, inRegion)
		return err
	})
	return out, notExist(err)
}

func notExist(err error) error {
	// A missing bucket is a 404 too, and must not look like an empty one.
	if statusOf(err) == http.StatusNotFound && !strings.Contains(err.Error(), "NoSuchBucket") {
		return fs.ErrNotExist
	}
	return err
}

func (b *s3Bucket) Put(ctx context.Context, name string, data []byte) error {
	return b.repeat(ctx, int64(len(data)), func(ctx context.Context, inRegion func(*s3.Options)) error {
		in := &s3.PutObjectInput{Bucket: &b.name, Key: b.key(name), Body: bytes.NewReader(data)}
		_, err := b.client.PutObject(ctx, in, inRegion)
		return err
	})
}

func (b *s3Bucket) Get(ctx context.Context, name string, limit int64) ([]byte, error) {
	return b.get(ctx, &s3.GetObjectInput{Bucket: &b.name, Key: b.key(name)}, limit)
}

func (b *s3Bucket) GetRange(ctx context.Context, name string, offset, length int64) ([]byte, error) {
	span := fmt.Sprintf("bytes=%d-%d", offset, offset+length-1)
	data, err := b.get(ctx, &s3.GetObjectInput{Bucket: &b.name, Key: b.key(name), Range: &span}, length)
	if statusOf(err) == http.StatusRequestedRangeNotSatisfiable {
		return nil, nil
	}
	return data, err
}

func (b *s3Bucket) get(ctx context.Context, in *s3.GetObjectInput, limit int64) (data []byte, _ error) {
	err := b.repeat(ctx, limit, func(ctx context.Context, inRegion func(*s3.Options)) error {
		out, err := b.client.GetObject(ctx, in, inRegion)
		if err != nil {
			return err
		}
		defer out.Body.Close()
		size := aws.ToInt64(out.ContentLength)
		data, err = readAll(out.Body, size, limit)
		if err != nil && size <= limit {
			return fmt.Errorf("%w: %w", errCutShort, err)
		}
		return err
	})
	if err != nil {
		return nil, notExist(err)
	}
	return data, nil
}

func (b *s3Bucket) Stat(ctx context.Context, name string) (time.Time, error) {
	out, err := request(ctx, b, b.client.HeadObject, &s3.HeadObjectInput{Bucket: &b.name, Key: b.key(name)})
	if err != nil {
		return time.Time{}, err
	}
	return aws.ToTime(out.LastModified), nil
}

func (b *s3Bucket) Move(ctx context.Context, from, to string) (err error) {
	source := url.URL{Path: b.name + "/" + *b.key(from)}
	for range copyAttempts {
		in := &s3.CopyObjectInput{Bucket: &b.name, Key: b.key(to), CopySource: new(source.EscapedPath())}
		_, err = request(ctx, b, b.client.CopyObject, in)
		if err == nil {
			return b.Delete(ctx, from)
		}
		// Services differ in what they say of a missing source. If it is there now, it
		// may have been written again since.
		_, statErr := b.Stat(ctx, from)
		if errors.Is(statErr, fs.ErrNotExist) {
			return statErr
		}
		if statErr != nil {
			break
		}
	}
	return err
}

func (b *s3Bucket) Delete(ctx context.Context, name string) error {
	_, err := request(ctx, b, b.client.DeleteObject, &s3.DeleteObjectInput{Bucket: &b.name, Key: b.key(name)})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (b *s3Bucket) DeleteAll(ctx context.Context, names []string) error {
	for batch := range slices.Chunk(names, maxDeletes) {
		if len(batch) > 1 && b.deleteAtOnce(ctx, batch) {
			continue
		}
		if err := deleteEach(ctx, b, batch); err != nil {
			return err
		}
	}
	return nil
}

// deleteAtOnce reports whether it has succeeded. Not every service knows the request, so it
// is tried only once.
func (b *s3Bucket) deleteAtOnce(ctx context.Context, names []string) bool {
	in := &s3.DeleteObjectsInput{Bucket: &b.name, Delete: &types.Delete{Quiet: new(true)}}
	for _, name := range names {
		in.Delete.Objects = append(in.Delete.Objects, types.ObjectIdentifier{Key: b.key(name)})
	}
	var out *s3.DeleteObjectsOutput
	err := b.tryOnce(ctx, 0, *b.region.Load(), func(ctx context.Context, inRegion func(*s3.Options)) (err error) {
		out, err = b.client.DeleteObjects(ctx, in, inRegion)
		return err
	})
	return err == nil && len(out.Errors) == 0
}

func (b *s3Bucket) List(ctx context.Context, prefix string, visit func(string) error) error {
	return b.Scan(ctx, prefix, func(entry Entry) error { return visit(entry.Name) })
}

func (b *s3Bucket) Scan(ctx context.Context, prefix string, visit func(Entry) error) error {
	in := &s3.ListObjectsV2Input{Bucket: &b.name, Prefix: b.key(prefix)}
	for {
		page, err := request(ctx, b, b.client.ListObjectsV2, in)
		if err != nil {
			return err
		}
		for _, object := range page.Contents {
			name := strings.TrimPrefix(aws.ToString(object.Key), b.prefix)
			if strings.HasSuffix(name, "/") { // some services show folders as objects
				continue
			}
			written := aws.ToTime(object.LastModified)
			version := fmt.Sprint(aws.ToString(object.ETag), written.UnixNano())
			entry := Entry{Name: name, Size: aws.ToInt64(object.Size), Written: written, Version: version}
			if err := visit(entry); err != nil {
				return err
			}
		}
		if !aws.ToBool(page.IsTruncated) {
			return nil
		}
		in.ContinuationToken = page.NextContinuationToken
	}
}

// An object is durable once it is acknowledged, and there are neither folders
// nor parts of objects.

func (b *s3Bucket) Sync(context.Context, string) error        { return nil }
func (b *s3Bucket) Prune(string)                              {}
func (b *s3Bucket) Tidy(context.Context, time.Duration) error { return nil }
