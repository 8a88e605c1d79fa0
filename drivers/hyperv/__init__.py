"""Hyper-V, driven from a Linux daemon over PowerShell remoting."""
