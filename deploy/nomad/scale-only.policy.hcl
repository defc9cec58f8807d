# Adopts jobs and changes their counts. A change has to wait for any deployment to end.
namespace "default" {
  capabilities = ["list-jobs", "read-job", "scale-job", "read-logs"]

  variables {
    path "wakeline/*" {
      capabilities = ["list", "read", "write", "destroy"]
    }
  }
}
