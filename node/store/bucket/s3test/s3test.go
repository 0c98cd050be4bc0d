// Package s3test runs a real S3 service, SeaweedFS, on loopback for a test.
package s3test

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

const (
	accessKey, secretKey = "tester", "not-a-secret"
	bucket               = "skerry"
	startTimeout         = 2 * time.Minute
)

// A Service has one empty bucket.
type Service struct {
	t        *testing.T
	args     []string
	endpoint string
	cmd      *exec.Cmd // nil while it is stopped
}

// Variables are those with which a client uses a service, and nothing else of AWS's.
var Variables = map[string]string{
	"AWS_ACCESS_KEY_ID": accessKey, "AWS_SECRET_ACCESS_KEY": secretKey, "AWS_EC2_METADATA_DISABLED": "true",
	"AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull, "AWS_PROFILE": "", "AWS_SESSION_TOKEN": "",
}

// Start starts a service that ends with the test, and sets the test's Variables.
func Start(t *testing.T) *Service {
	for name, value := range Variables {
		t.Setenv(name, value)
	}
	return StartBeside(t)
}

// findProgram looks in the checkout that the test runs in, and then on PATH.
func findProgram() (string, error) {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if program, err := exec.LookPath(filepath.Join(dir, ".tools/seaweedfs/bin/weed")); err == nil {
			return program, nil
		}
	}
	return exec.LookPath("weed")
}

// StartBeside is Start for a parallel test, which has to pass the Variables on itself.
func StartBeside(t *testing.T) *Service {
	program, err := findProgram()
	if err != nil {
		t.Skip("NOT run, since it needs SeaweedFS: install micromamba, and run `make seaweedfs`")
	}
	s := &Service{t: t, args: []string{
		program, "server", "-dir=" + t.TempDir(), "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-s3.port.iceberg=0",
		"-master.peers=none", "-master.telemetry=false", "-master.volumeSizeLimitMB=256",
		"-volume.max=64", "-volume.minFreeSpace=0",
		"-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock",
	}}
	flags := []string{"s3.port", "s3.port.grpc"}
	for _, part := range []string{"master", "volume", "filer"} {
		flags = append(flags, part+".port", part+".port.grpc")
	}
	ports := freePorts(t, len(flags))
	for i, flag := range flags {
		s.args = append(s.args, fmt.Sprintf("-%s=%d", flag, ports[i]))
	}
	s.endpoint = fmt.Sprintf("http://127.0.0.1:%d", ports[0])
	t.Cleanup(func() {
		s.Stop()
		for i, flag := range flags { // no option moves these sockets
			if part, ok := strings.CutSuffix(flag, ".port.grpc"); ok {
				os.Remove(fmt.Sprintf("/tmp/seaweedfs-%s-grpc-%d.sock", part, ports[i]))
			}
		}
	})
	s.Restart()
	return s
}

// freePorts stays below the ports that the kernel hands out. Another test's socket could be
// given one of those before SeaweedFS has started.
func freePorts(t *testing.T, n int) (ports []int) {
	const lowest, choices = 10000, 20000
	for _, offset := range rand.Perm(choices) {
		l, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", lowest+offset))
		if err != nil {
			continue
		}
		l.Close()
		ports = append(ports, lowest+offset)
		if len(ports) == n {
			return ports
		}
	}
	t.Fatalf("only %d of %d ports are free", len(ports), n)
	return nil
}

// URL names a store under a prefix of the bucket.
func (s *Service) URL(prefix string) string {
	return "s3://" + bucket + "/" + prefix + "?endpoint=" + s.endpoint
}

// CountingURL is URL, by way of a proxy that adds each request to requests.
func (s *Service) CountingURL(prefix string, requests *atomic.Int64) string {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: s.Address()})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		proxy.ServeHTTP(w, r)
	}))
	s.t.Cleanup(server.Close)
	return "s3://" + bucket + "/" + prefix + "?endpoint=" + server.URL
}

// Address is its HOST:PORT.
func (s *Service) Address() string { return strings.TrimPrefix(s.endpoint, "http://") }

// AddBucket makes another.
func (s *Service) AddBucket(name string) {
	if _, err := s.client().CreateBucket(s.t.Context(), &s3.CreateBucketInput{Bucket: &name}); err != nil {
		s.t.Fatal(err)
	}
}

// Count returns how many objects of a bucket have a prefix, up to 1,000.
func (s *Service) Count(bucket, prefix string) int {
	list, err := s.client().ListObjectsV2(s.t.Context(), &s3.ListObjectsV2Input{Bucket: &bucket, Prefix: &prefix})
	if err != nil {
		s.t.Fatal(err)
	}
	return len(list.Contents)
}

func (s *Service) client() *s3.Client {
	return s3.New(s3.Options{
		BaseEndpoint: &s.endpoint, UsePathStyle: true, Region: "us-east-1", RetryMaxAttempts: 1,
		Credentials: credentials.NewStaticCredentialsProvider(accessKey, secretKey, ""),
	})
}

// Restart starts a stopped service, and returns once it takes objects.
func (s *Service) Restart() {
	log, err := os.Create(filepath.Join(s.t.TempDir(), "log"))
	if err != nil {
		s.t.Fatal(err)
	}
	defer log.Close()
	cmd := exec.Command(s.args[0], s.args[1:]...)
	cmd.Dir = filepath.Dir(log.Name())
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Env = []string{"HOME=" + cmd.Dir, "AWS_ACCESS_KEY_ID=" + accessKey, "AWS_SECRET_ACCESS_KEY=" + secretKey}
	if err := cmd.Start(); err != nil {
		s.t.Fatal(err)
	}
	s.cmd = cmd

	client := s.client()
	for deadline := time.Now().Add(startTimeout); ; time.Sleep(100 * time.Millisecond) {
		// The put shows whether the bucket is there.
		_, _ = client.CreateBucket(s.t.Context(), &s3.CreateBucketInput{Bucket: new(bucket)})
		probe := &s3.PutObjectInput{Bucket: new(bucket), Key: new("ready"), Body: strings.NewReader("yes")}
		_, err := client.PutObject(s.t.Context(), probe)
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			text, _ := os.ReadFile(log.Name())
			s.t.Fatalf("SeaweedFS did not start: %v\n%s", err, text[max(0, len(text)-4000):])
		}
	}
}

// Stop kills the service. Its objects stay.
func (s *Service) Stop() {
	if s.cmd != nil {
		_ = s.cmd.Process.Signal(syscall.SIGKILL) // it may have ended
		_ = s.cmd.Wait()
		s.cmd = nil
	}
}
