mod access;
mod etcd;
mod file;
mod policies;
mod processes;
mod weights;
